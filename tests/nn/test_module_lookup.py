"""A module's members are found natively, and only where Python's own lookup would give the same answer."""

import pytest

import rushlight
from rushlight import nn


class Holder(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.child = nn.Parameter(rushlight.ones(2)), nn.Identity()
        self.register_buffer("count", None)


def test_the_tables_are_read_at_each_lookup():
    holder, other = Holder(), nn.ReLU()
    assert holder.weight is holder._parameters["weight"]
    assert holder.count is None
    holder._modules["child"] = other
    assert holder.child is other
    del holder._modules["child"]
    with pytest.raises(AttributeError, match="'Holder' object has no attribute 'child'"):
        _ = holder.child


def test_an_instance_or_a_class_hides_a_member():
    class Base(Holder):
        pass

    class Derived(Base):
        pass

    holder = Derived()
    assert holder.weight is holder._parameters["weight"]
    Base.weight = property(lambda self: "of the class")
    holder.__dict__["child"] = "of the instance"
    assert (holder.weight, holder.child) == ("of the class", "of the instance")


def test_a_getattr_of_its_own_sees_every_member(monkeypatch):
    class Wrapper(Holder):
        def __getattr__(self, name):
            return name, super().__getattr__(name)

    wrapper, layer, plain = Holder(), nn.Linear(2, 1, bias=False), nn.Module.__getattr__
    wrapper.__class__ = Wrapper
    assert wrapper.count == ("count", None)
    monkeypatch.setattr(
        nn.Module, "__getattr__", lambda self, name: rushlight.ones(1, 2) if name == "weight" else plain(self, name)
    )
    assert layer(rushlight.ones(2)).item() == 2


def test_a_later_base_class_keeps_its_getattribute():
    class Answering:
        def __getattribute__(self, name):
            return 42 if name == "answer" else super().__getattribute__(name)

    class Both(Holder, Answering):
        pass

    both = Both()
    assert both.answer == 42
    assert both.weight is both._parameters["weight"]


def test_a_table_of_another_class_is_asked():
    class Doubling(dict):
        def __getitem__(self, name):
            return 2 * super().__getitem__(name)

    holder = Holder()
    holder.__dict__["_parameters"] = Doubling(holder._parameters)
    assert holder.weight.tolist() == [2, 2]


def test_a_slice_of_a_list_is_numbered_anew_and_meets_the_registration_hooks():
    layers, names = nn.ModuleList([nn.ReLU(), nn.Tanh(), nn.GELU()]), []
    assert dict(layers[1:].named_children()) == {"0": layers[1], "1": layers[2]}
    with nn.modules.module.register_module_module_registration_hook(lambda parent, name, child: names.append(name)):
        assert list(layers[::-2]) == [layers[2], layers[0]]
    assert names == ["0", "1"]
