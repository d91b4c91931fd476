"""An object of every class that both libraries have, saved whole by PyTorch, behaves here as it does there."""

import inspect
import io
import random
from functools import partial

import numpy as np
import pytest

import rushlight as rl
from tests.parity.layer_cases import CASES, evaluate
from tests.parity.nn_helpers import Inputs, assert_same, exercise, plain, torch
from tests.parity.object_cases import DATA, MORE_LAYERS, classes_in, train

torchvision = pytest.importorskip("torchvision")
pytestmark = pytest.mark.filterwarnings("ignore")


def carried(value, reader=rl, writer=torch):
    writer.save(value, file := io.BytesIO())
    return reader.load(io.BytesIO(file.getvalue()), weights_only=False)


def check(theirs, use, tolerance=5e-5):
    """`use(lib, value)` gives the same in each library, also once rushlight has saved the object again."""

    def result(lib, value):
        random.seed(0)
        lib.manual_seed(0)
        return plain(use(lib, value))

    ours = carried(theirs)
    again, expected = carried(ours, writer=rl), result(torch, theirs)
    for value in (ours, again):
        assert_same(result(rl, value), expected, tolerance)


def names_in(sources):
    return {source.partition("(")[0] for source in sources}


# Layers


@pytest.mark.parametrize(("source", "arguments"), [*dict(reversed(CASES)).items(), *MORE_LAYERS.items()])
def test_layers(source, arguments):
    def use(lib, layer):
        record = exercise(layer, lambda layer, data: evaluate(f"layer({arguments})", data, layer=layer), Inputs(lib))
        layer.load_state_dict(layer.state_dict())
        return record

    torch.manual_seed(0)
    check(evaluate(source, Inputs(torch)), use)


@pytest.mark.parametrize("name", sorted(name for name in classes_in("nn") if name.startswith("Lazy")))
@pytest.mark.parametrize("has_run", [False, True])
def test_lazy_layers(name, has_run):
    arguments = (4, 2) if "Conv" in name else (4,) if "Linear" in name else ()
    shape = (2, 3, *[3] * (1 if "Linear" in name else int(name[-2])))
    layer = getattr(torch.nn, name)(*arguments)
    if has_run:
        layer(torch.randn(shape))
    check(layer, lambda lib, layer: [layer(Inputs(lib).noise(*shape)), layer.state_dict(), repr(layer)])


def test_containers():
    nn = torch.nn
    holder = nn.Module()
    holder.layers, holder.named = nn.ModuleList([nn.Linear(2, 2), nn.ReLU()]), nn.ModuleDict({"a": nn.Linear(2, 1)})
    holder.weights, holder.table = nn.ParameterList([torch.ones(2), 3]), nn.ParameterDict({"b": torch.ones(1), "a": 2})
    holder.kept = nn.Buffer(torch.ones(1))
    holder.register_buffer("passing", torch.ones(1), persistent=False)

    def use(lib, holder):
        holder.layers.append(lib.nn.Tanh())
        holder.weights.append(lib.zeros(1))
        holder.table["c"] = lib.zeros(2)
        return [holder.state_dict(), len(holder.layers), list(holder.named), [*holder.weights], {**holder.table}]

    check(holder, use)


def test_a_distributed_wrapper():
    from torch.testing._internal.distributed.fake_pg import FakeStore  # a group that opens no port

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    try:
        wrapper = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 2), init_sync=False)
        check(wrapper, lambda lib, wrapper: [lib.no_grad()(wrapper)(lib.ones(3)), wrapper.state_dict()])
    finally:
        torch.distributed.destroy_process_group()


def test_allowed_classes_load_without_trusting_the_file():
    torch.save([torch.nn.DataParallel(torch.nn.ReLU()), torch.Generator().manual_seed(3)], file := io.BytesIO())
    with rl.serialization.safe_globals([rl.nn.DataParallel, rl.nn.ReLU, rl.Generator]):
        model, generator = rl.load(io.BytesIO(file.getvalue()))
    assert model(-rl.ones(1)).item() == 0 and generator.initial_seed() == 3


def doubled_input(module, args, kwargs):
    return (2 * args[0],), kwargs


def shifted_output(module, args, kwargs, output):
    return output + 1


def negated_output(module, args, output):
    return -output


def tripled_gradient(module, grad_input, grad_output):
    return (3 * grad_input[0],)


def with_a_note(module, state, prefix, metadata):
    state["note"] = 1


def without_the_note(module, state, *rest):
    assert module.in_features == 3
    del state["note"]


def test_hooks():
    layer = torch.nn.Linear(3, 2)
    layer.register_forward_pre_hook(doubled_input, with_kwargs=True)
    layer.register_forward_hook(shifted_output, with_kwargs=True, always_call=True)
    layer.register_forward_hook(negated_output)
    layer.register_full_backward_hook(tripled_gradient)
    layer.register_state_dict_post_hook(with_a_note)
    layer.register_load_state_dict_pre_hook(without_the_note)

    def use(lib, layer):
        layer.load_state_dict(layer.state_dict())
        return exercise(layer, lambda layer, data: layer(data.x(2, 3)), Inputs(lib))

    check(layer, use)


@pytest.mark.parametrize("kind", ["spectral_norm", "weight_norm"])
def test_a_norm_can_be_removed_after_loading(kind):
    def use(lib, layer):
        state = getattr(lib.nn.utils, f"remove_{kind}")(layer).state_dict()
        return [dict(sorted(state.items())), layer(lib.ones(3))]

    check(getattr(torch.nn.utils, kind)(torch.nn.Linear(3, 2)), use)


@pytest.mark.parametrize(
    ("source", "arguments", "later"),
    [
        ("Conv2d(2, 2, 3, padding=1)", "x(1, 2, 4, 4)", "padding_mode _reversed_padding_repeated_twice"),
        ("AvgPool3d(2)", "x(1, 1, 4, 4, 4)", "padding ceil_mode count_include_pad divisor_override"),
        ("AvgPool2d(2)", "x(1, 1, 4, 4)", "divisor_override"),
        ("Softmax()", "x(2, 3)", "dim"),
        ("GELU()", "x(2, 3)", "approximate"),
        ("Upsample(scale_factor=2)", "x(1, 1, 2, 2)", "recompute_scale_factor"),
        ("LSTM(3, 2)", "x(2, 2, 3)", "proj_size _flat_weights _flat_weights_names"),
        ("MultiheadAttention(4, 2)", "*[x(2, 3, 4)] * 3", "_qkv_same_embed_dim batch_first"),
        ("TransformerEncoderLayer(4, 2, 4, 0.0)", "x(2, 3, 4)", "activation norm_first"),
        ("BatchNorm1d(3)", "x(4, 3)", "_non_persistent_buffers_set _backward_pre_hooks _forward_hooks_with_kwargs"),
    ],
)
def test_layers_from_before_a_setting_existed(source, arguments, later, monkeypatch):
    layer = evaluate(source, Inputs(torch))
    state = {name: value for name, value in layer.__getstate__().items() if name not in later.split()}
    monkeypatch.setattr(type(layer), "__getstate__", lambda self: state)
    check(layer, lambda lib, layer: [evaluate(f"layer({arguments})", Inputs(lib), layer=layer), layer.state_dict()])


MODELS = {
    "ResNet": lambda models: models.ResNet(models.resnet.BasicBlock, [1, 1, 0, 0], 3),
    "Bottleneck": lambda models: models.resnet.Bottleneck(3, 2, 2, torch.nn.Conv2d(3, 8, 1, 2)),
    "MobileNetV2": lambda models: models.mobilenet_v2(width_mult=0.25, num_classes=3),
    "VGG": lambda models: small_vgg(models),
}


def small_vgg(models):
    with torch.device("meta"):
        model = models.vgg11()
    model.features, model.classifier = models.vgg.make_layers([4, "M"], True), torch.nn.Linear(4 * 7 * 7, 3)
    return model


@pytest.mark.parametrize("name", MODELS)
def test_vision_models(name):
    check(MODELS[name](torchvision.models).eval(), lambda lib, model: model(Inputs(lib).noise(1, 3, 32, 32)))


# Training


@pytest.mark.parametrize("name", sorted(classes_in("optim") - {"Optimizer"}))
def test_optimizers(name):
    model = torch.nn.Embedding(3, 2, sparse=name == "SparseAdam")
    options = {"SGD": {"momentum": 0.9}, "LBFGS": {"max_iter": 2}}.get(name, {})
    optimizer = getattr(torch.optim, name)(model.parameters(), lr=0.1, **options)
    train(torch, model, optimizer, steps=2)
    check((model, optimizer), lambda lib, both: [train(lib, *both), both[1].state_dict()["param_groups"]])


def decay(epoch):
    return 0.9**epoch


SCHEDULERS = """ChainedScheduler([StepLR(o, 2), ExponentialLR(o, 0.9)]); ConstantLR(o, 0.5, 4); CosineAnnealingLR(o, 5)
CosineAnnealingWarmRestarts(o, 2, 2); CyclicLR(o, 0.01, 0.1, 2); CyclicLR(o, 0.01, 0.1, 1, mode='triangular2')
CyclicLR(o, 0.01, 0.1, 2, mode='exp_range', gamma=0.9); CyclicLR(o, 0.01, 0.1, 2, scale_fn=decay)
ExponentialLR(o, 0.9); LambdaLR(o, decay); LinearLR(o); MultiStepLR(o, [1, 4]); MultiplicativeLR(o, decay)
OneCycleLR(o, 0.1, 9); OneCycleLR(o, 0.1, 9, anneal_strategy='linear', three_phase=True); PolynomialLR(o, 8, 2)
ReduceLROnPlateau(o, patience=2); SequentialLR(o, [LinearLR(o), StepLR(o, 1)], [4]); StepLR(o, 2)
SWALR(o, 0.01, 5); SWALR(o, 0.01, 5, 'linear')"""
SCHEDULERS = SCHEDULERS.replace("\n", "; ").split("; ")


@pytest.mark.parametrize("source", SCHEDULERS)
@pytest.mark.parametrize("whole", [True, False], ids=["whole", "state_dict"])
def test_schedulers(source, whole):
    def start(lib):
        lib.manual_seed(0)
        model = lib.nn.Embedding(3, 2)
        names = {"o": lib.optim.SGD(model.parameters(), 0.1, 0.9), "SWALR": lib.optim.swa_utils.SWALR, "decay": decay}
        return model, names["o"], eval(source, vars(lib.optim.lr_scheduler) | names)

    def use(lib, parts):
        if not whole:
            states, parts = parts, start(lib)
            for part, state in zip(parts, states, strict=True):
                part.load_state_dict(state)
        return go_on(lib, *parts)

    def go_on(lib, model, optimizer, scheduler, steps=4):
        step = partial(scheduler.step, *[1.0] * ("Plateau" in source))
        return [train(lib, model, optimizer, step, steps), np.array(scheduler.get_last_lr())]

    parts = start(torch)
    go_on(torch, *parts, steps=2)
    check(parts if whole else [part.state_dict() for part in parts], use)


def test_an_averaged_model():
    model = torch.optim.swa_utils.AveragedModel(torch.nn.Linear(2, 2))
    model.update_parameters(torch.nn.Linear(2, 2))
    check(model, lambda lib, model: [model.update_parameters(lib.nn.Linear(2, 2)), model(lib.ones(2))])


@pytest.mark.parametrize("steps", [0, 1])
def test_a_gradient_scaler(steps):
    def use(lib, scaler, steps=3):
        weight = lib.ones(1, requires_grad=True)
        optimizer = lib.optim.SGD([weight], 0.1)
        for _ in range(steps):
            scaler.scale(weight.sum()).backward()
            scaler.step(optimizer)
            scaler.update()
        return [weight, scaler.state_dict()]

    scaler = torch.amp.GradScaler("cpu", 4.0, growth_interval=2)
    use(torch, scaler, steps)
    check(scaler, use)


# Distributions

DISTRIBUTIONS = """Bernoulli(p); Bernoulli(logits=p); Beta(p, p); Categorical(p); Categorical(logits=p); Dirichlet(p)
Exponential(p); Gamma(p, p); Independent(Normal(p, p), 1); Laplace(p, p); LogNormal(p, p); Normal(p, p); Poisson(p)
MixtureSameFamily(Categorical(p), Normal(p, p)); MultivariateNormal(p, p.diag()); Uniform(-p, p); OneHotCategorical(p)
MultivariateNormal(p, precision_matrix=p.diag()); MultivariateNormal(p, scale_tril=p.diag())
OneHotCategoricalStraightThrough(p); TransformedDistribution(Normal(p, p), [AffineTransform(1, p), TanhTransform()])
Binomial(4, p); Cauchy(p, p); Chi2(p); ContinuousBernoulli(p / 2); FisherSnedecor(p + 4, p + 5); Geometric(p)
GeneralizedPareto(p, p, p); HalfCauchy(p); HalfNormal(p); InverseGamma(p + 3, p); Kumaraswamy(p + 1, p + 1)
LKJCholesky(2, p + 1); LogisticNormal(p, p); LowRankMultivariateNormal(p, p[:, None], p); Multinomial(3, p)
NegativeBinomial(3, p); Pareto(p, p + 3); RelaxedBernoulli(p + 1, p); RelaxedOneHotCategorical(p[0] + 1, p)
StudentT(p + 3); VonMises(p, p); Weibull(p, p + 1); Wishart(p[0] + 9, p.diag())"""
DISTRIBUTIONS = DISTRIBUTIONS.replace("\n", "; ").split("; ")
BIJECTIONS = """AbsTransform(); AffineTransform(p, 2.0); ComposeTransform([ExpTransform(), SigmoidTransform()])
CumulativeDistributionTransform(Normal(p, p)); ExpTransform(); ExpTransform(cache_size=1)
IndependentTransform(ExpTransform(), 1); LowerCholeskyTransform(); PowerTransform(p); ReshapeTransform((3,), (1, 3))
SigmoidTransform(); SoftmaxTransform(); SoftplusTransform(); StickBreakingTransform(); TanhTransform()
CatTransform([ExpTransform(), TanhTransform()], 0, [1, 2]); StackTransform([ExpTransform()] * 3)
CorrCholeskyTransform(); PositiveDefiniteTransform()"""
BIJECTIONS = BIJECTIONS.replace("\n", "; ").split("; ")


def of_distributions(source):
    return eval(source, vars(torch.distributions) | {"p": torch.tensor([0.2, 0.3, 0.5])})


@pytest.mark.parametrize("source", DISTRIBUTIONS)
def test_distributions(source):
    def use(lib, law):
        x = lib.tensor(point)
        moments = [] if source.startswith(("Transformed", "LKJ", "Logistic", "Relaxed")) else [law.mean, law.variance]
        wider = law.expand((2, *law.batch_shape))
        return [law.log_prob(x), wider.log_prob(x), law.sample((2,)).shape, law.support.check(x), moments]

    point = of_distributions(source).sample().numpy()
    check(of_distributions(source), use)


@pytest.mark.parametrize("source", BIJECTIONS)
def test_transforms_of_distributions(source):
    def use(lib, transform):
        y = transform(x := Inputs(lib).chances(3, 3))
        return [y, transform.inv(y), transform.bijective and transform.log_abs_det_jacobian(x, y)]

    check(of_distributions(source), use)


@pytest.mark.parametrize("source", ["ExpTransform().inv", "Gumbel(p, p)"])
def test_an_inverse_that_was_saved_without_its_transform_is_refused(source):
    with pytest.raises(NotImplementedError, match="without the transform"):
        carried(of_distributions(source))


def test_constraints():
    theirs = torch.distributions.constraints
    names = rl.distributions.constraints.__all__
    fixed = [name for name in names if isinstance(getattr(theirs, name), theirs.Constraint)]
    made = [theirs.interval(0, 1), theirs.half_open_interval(0, 1), theirs.integer_interval(0, 1), theirs.less_than(1)]
    made += [getattr(theirs, name) for name in fixed if name != "dependent"]
    check(made, lambda lib, made: [[each.check(lib.eye(2)), each.is_discrete, each.event_dim] for each in made])


# Data

TRANSFORMS = """CenterCrop(5); ColorJitter(0.2, 0.3, 0.4, 0.1); Compose([Resize(6), RandomCrop(4)]); FiveCrop(4)
ConvertImageDtype(torch.float64); GaussianBlur(3); Grayscale(3); Lambda(torch.neg); Normalize([0.5] * 3, [2.0] * 3)
PILToTensor(); Pad((1, 2), 0, 'reflect'); RandomAffine(20, (0.1, 0.1), (0.9, 1.1), 5, InterpolationMode.BILINEAR)
RandomApply([CenterCrop(3)], 0.9); RandomChoice([CenterCrop(3), Pad(1)]); RandomCrop(6, 1); RandomErasing(1.0)
RandomGrayscale(0.9); RandomHorizontalFlip(0.9); RandomOrder([CenterCrop(3), Pad(1)]); RandomResizedCrop(5)
RandomRotation(30, InterpolationMode.BILINEAR); RandomVerticalFlip(0.9); Resize((5, 6), InterpolationMode.BICUBIC)
TenCrop(4); ToPILImage(); ToTensor()"""
TRANSFORMS = TRANSFORMS.replace("\n", "; ").split("; ")


@pytest.mark.parametrize("source", TRANSFORMS)
def test_image_transforms(source):
    def use(lib, transform):
        image = Inputs(lib).chances(3, 8, 9).detach()
        if "ToTensor" in source:
            image = torchvision.transforms.ToPILImage()(torch.tensor(image.numpy()))
        return np.asarray(transform(image)) if "ToPIL" in source else transform(image)

    check(eval(source, vars(torchvision.transforms) | {"torch": torch}), use)


@pytest.mark.parametrize("source", DATA)
def test_datasets_and_samplers(source):
    names = {"d": torch.utils.data.TensorDataset(torch.arange(5)), "torch": torch}
    check(eval(source, vars(torch.utils.data) | names), lambda lib, items: [len(items), list(items)])


def test_vision_datasets(tmp_path):
    datasets, transforms = torchvision.datasets, torchvision.transforms
    for name in "ab":
        (tmp_path / name).mkdir()
        transforms.ToPILImage()(torch.rand(3, 2, 2)).save(tmp_path / name / "1.png")
    made = [datasets.ImageFolder(tmp_path, transforms.ToTensor())]
    (raw := tmp_path / "MNIST/raw").mkdir(parents=True)
    for part in ("train", "t10k"):
        (raw / f"{part}-images-idx3-ubyte").write_bytes(np.array([2051, 2, 28, 28], ">i4").tobytes() + b"ab" * 784)
        (raw / f"{part}-labels-idx1-ubyte").write_bytes(np.array([2049, 2], ">i4").tobytes() + b"\3\7")
    made.append(datasets.MNIST(tmp_path, transform=transforms.ToTensor()))
    cifar = object.__new__(datasets.CIFAR10)  # making one checks the sums of the real files
    datasets.VisionDataset.__init__(cifar, tmp_path, transform=transforms.ToTensor())
    vars(cifar).update(train=True, data=np.ones((2, 32, 32, 3), np.uint8), targets=[1, 0])
    check([*made, cifar], lambda lib, made: [[each[1], list(lib.utils.data.DataLoader(each, 2))] for each in made])
    fake = carried(datasets.FakeData(2, (3, 4, 4), transform=transforms.ToTensor()))
    assert len(fake) == 2 and fake[1][0].shape == (3, 4, 4)


def test_no_class_is_left_out():
    assert classes_in("optim.lr_scheduler") - names_in(SCHEDULERS) == {"LRScheduler"}
    bases = {"Distribution", "ExponentialFamily", "Transform"}
    assert classes_in("distributions") - names_in(DISTRIBUTIONS + BIJECTIONS) == bases | {"Gumbel"}
    assert classes_in("vision.transforms") - names_in(TRANSFORMS) == {"InterpolationMode"}
    assert classes_in("utils.data") - names_in(DATA) == {"Dataset", "IterableDataset", "Sampler"}


# Plain values, and references to classes and functions


def test_values():
    x, generator = torch.tensor([[1.0, 3.0], [4.0, 2.0]]), torch.Generator().manual_seed(5)
    torch.rand(3, generator=generator)
    packed = torch.nn.utils.rnn.pack_sequence([x, x[:1]])
    values = [x.max(0), x.sort(), x.aminmax(), torch.linalg.slogdet(x), packed, generator]

    def use(lib, values):
        largest, ordered, ends, determinant, packed, generator = values
        named = [largest.values, ordered.indices, ends.max, determinant.sign, packed.batch_sizes]
        return [named, lib.rand(2, generator=generator)]

    check(values, use)
    assert carried(torch.__version__) > "2.9"
    assert carried(torch.nn.Linear(1, 1).load_state_dict({}, strict=False)).missing_keys == ["weight", "bias"]
    weights = carried(torchvision.models.ResNet18_Weights.DEFAULT)
    assert weights is rl.vision.models.ResNet18_Weights.DEFAULT
    image = torchvision.transforms.ToPILImage()(torch.rand(3, 20, 30))
    check(torchvision.models.ResNet50_Weights.DEFAULT.transforms(), lambda lib, prepare: prepare(image))


SPACES = """torch torch.Tensor torch.autograd torch.cuda torch.distributions torch.linalg torch.nn torch.nn.functional
torch.nn.init torch.nn.utils torch.nn.utils.rnn torch.optim torch.optim.lr_scheduler torch.special torch.utils.data
torchvision.datasets torchvision.io torchvision.models torchvision.transforms torchvision.transforms.functional"""


@pytest.mark.parametrize("space", SPACES.split())
def test_a_saved_class_or_function_is_ours_of_that_name(space):
    theirs, ours = eval(space), eval(space, {"torch": rl, "torchvision": rl.vision})
    wrong, count = [], 0
    # In a file, Variable makes the tensors of PyTorch 0.3, and a storage class only names a dtype, in both libraries.
    for name in [name for name in dir(ours) if not name.endswith(("Variable", "Storage"))]:
        value = getattr(theirs, name, None)
        if name[0] == "_" or not hasattr(ours, name) or not (inspect.isroutine(value) or inspect.isclass(value)):
            continue
        try:
            torch.save(value, file := io.BytesIO())
        except Exception:  # PyTorch cannot save its local functions
            continue
        count += 1
        try:
            found = rl.load(io.BytesIO(file.getvalue()), weights_only=False)
            # Where PyTorch has one function under two names, we may have two.
            if found != getattr(ours, name) and found.__name__ != value.__name__:
                wrong.append((name, found))
            if carried(found, writer=rl) != found:
                wrong.append((name, "changes when saved again"))
        except Exception as error:
            wrong.append((name, error))
    assert count and not wrong, "\n".join(map(str, wrong))


def test_a_class_that_we_lack_is_not_taken_for_another_of_its_name():
    from torchvision.transforms import v2

    for value in (v2.Resize(4), torch.ao.nn.quantized.ReLU6(), torch.masked.amax):
        with pytest.raises(NotImplementedError, match="which rushlight does not have"):
            carried(value)
