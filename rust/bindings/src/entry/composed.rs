//! Operations whose body is a Python function. They get `out=`, autocast, an in-place form and named errors as native
//! ones do. Those steps are themselves calls of operations, so that a mode that opens the call sees them.

use super::bind::Overload;
use super::{Argument, Arguments, Entry, Object, export, record};
use crate::errors::type_name;
use crate::tensor::PyTensor;
use crate::types::dtype_object;
use pyo3::exceptions::{PyAttributeError, PyIndexError, PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyList, PyTuple};
use pyo3::{ffi, intern};
use rushlight::internal::{Effects, Operation, autocast, flags, next_node_number};
use std::cell::Cell;
use std::collections::HashMap;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Composed>()
}

/// An operation that is composed in Python.
#[pyclass(frozen, subclass, dict, weakref, module = "rushlight._C")]
pub struct Composed(Option<&'static Entry>);

fn lasting(names: Vec<String>) -> &'static [&'static str] {
    Vec::leak(names.into_iter().map(|name| &*name.leak()).collect())
}

thread_local! {
    /// The entry of the object that is being made.
    static NEXT: Cell<Option<&'static Entry>> = const { Cell::new(None) };
}

/// The subclass for methods. Its flag lets the interpreter call one without first making a bound method.
fn method_class(py: Python<'_>) -> PyResult<&Object<'_>> {
    static CLASS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let make = || {
        let flags = (ffi::Py_TPFLAGS_DEFAULT | ffi::Py_TPFLAGS_METHOD_DESCRIPTOR) as _;
        let (name, mut slots) = (c"rushlight._C.ComposedMethod".as_ptr(), [ffi::PyType_Slot::default()]);
        let mut spec = ffi::PyType_Spec { name, basicsize: 0, itemsize: 0, flags, slots: slots.as_mut_ptr() };
        // SAFETY: the name is static, the list of slots is empty, and all else is inherited. `__get__` of a method
        // prepends the instance to the arguments, as the flag promises.
        let class = unsafe {
            Bound::from_owned_ptr_or_err(
                py,
                ffi::PyType_FromSpecWithBases(&mut spec, py.get_type::<Composed>().as_ptr()),
            )
        };
        class.map(Bound::unbind)
    };
    Ok(CLASS.get_or_try_init(py, make)?.bind(py))
}

#[pymethods]
impl Composed {
    #[new]
    fn new() -> PyResult<Composed> {
        NEXT.take().map(|entry| Composed(Some(entry))).ok_or_else(|| PyTypeError::new_err("use Composed.define"))
    }

    /// Adds an operation to the table, for good. `_ops/_define.py` describes the arguments.
    #[staticmethod]
    #[pyo3(signature = (name, body, parameters, flag_names, effects, node = None))]
    fn define<'py>(
        name: String,
        body: Object<'py>,
        parameters: Vec<String>,
        flag_names: Vec<String>,
        mut effects: HashMap<String, Vec<String>>,
        node: Option<String>,
    ) -> PyResult<Bound<'py, Composed>> {
        if let Some(unknown) = effects.values().flatten().find(|named| !parameters.contains(named)) {
            return Err(PyValueError::new_err(format!(
                "{name} declares an effect on '{unknown}', which is no parameter"
            )));
        }
        let flag = |name: &String| {
            flags::by_name(name).ok_or_else(|| PyValueError::new_err(format!("there is no flag {name}")))
        };
        let flags = flag_names.iter().try_fold(0, |all, name| flag(name).map(|own| all | own))?;
        let mut names = |effect| lasting(effects.remove(effect).unwrap_or_default());
        let declared = Effects {
            writes: names("writes"),
            writes_when: names("writes_when"),
            aliases: names("aliases"),
            draws_when: names("draws_when"),
            shape_from: names("shape_from"),
            ..Effects::NONE
        };
        let operation = Operation::composed(name.clone().leak(), flags, lasting(parameters), declared);
        let (is_method, copies_back) = (operation.has(flags::METHOD), operation.has(flags::COPIES_BACK));
        let overloads = vec![Overload::new(Box::leak(Box::new(operation)))];
        let node = node.map(|node| &*node.leak());
        let entry =
            Entry { body: Some(body.clone().unbind()), node, copies_back, ..Entry::new(name, is_method, overloads) };
        let entry: &'static Entry = Box::leak(Box::new(entry));
        let class =
            if is_method { method_class(body.py())?.clone() } else { body.py().get_type::<Composed>().into_any() };
        NEXT.set(Some(entry));
        let made = class.call0()?.cast_into::<Composed>()?;
        entry.callable.get_or_init(|| made.clone().into_any().unbind());
        record::add_to_table(entry);
        Ok(made)
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(&self, args: &Bound<'py, PyTuple>, kwargs: Option<&Bound<'py, PyDict>>) -> PyResult<Object<'py>> {
        crate::gil::park_at_exit(|| Arguments::unpack(args, kwargs, |arguments| self.entry().call(arguments)))
    }

    fn __get__<'py>(
        this: Bound<'py, Self>,
        tensor: Option<Object<'py>>,
        _class: Option<Object<'py>>,
    ) -> PyResult<Object<'py>> {
        static METHOD: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        match tensor {
            Some(tensor) if this.get().entry().is_method => {
                METHOD.import(this.py(), "types", "MethodType")?.call1((this, tensor))
            }
            _ => Ok(this.into_any()),
        }
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        this.getattr(intern!(this.py(), "__qualname__"))
    }

    fn __repr__(&self) -> String {
        format!("<operation {}{}>", if self.entry().is_method { "Tensor." } else { "" }, self.entry().name)
    }
}

impl Composed {
    fn entry(&self) -> &'static Entry {
        self.0.expect("a finished object has its entry")
    }
}

/// Calls a native operation on behalf of a composed one.
fn step<'py>(py: Python<'py>, name: &str, positional: &[&Object<'py>]) -> PyResult<Object<'py>> {
    let positional: Vec<_> = positional.iter().map(|object| object.as_borrowed()).collect();
    export::native(name).call(Arguments::new(py, &positional, &[]))
}

/// The tensor, or for a stand-in under `vmap`, which is natively a meta tensor, its whole batch.
fn elements(value: &Object<'_>) -> PyResult<Option<rushlight::Tensor>> {
    let is_subclass = value.is_instance_of::<PyTensor>() && !value.is_exact_instance_of::<PyTensor>();
    if super::modes::any()
        && is_subclass
        && let Some(method) = value.getattr_opt(intern!(value.py(), "_whole_batch"))?
    {
        return crate::arguments::tensor(&method.call0()?);
    }
    crate::arguments::tensor(value)
}

impl Entry {
    #[inline]
    pub(super) fn run_composed<'py>(&self, arguments: Arguments<'_, 'py>) -> PyResult<Object<'py>> {
        let (py, overload) = (arguments.py, &self.overloads[0]);
        let body = self.body.as_ref().expect("it is composed").bind(py);
        if overload.operation.has(flags::KEEPS_ZERO)
            && let Some(first) = arguments.positional.first()
            && let Ok(tensor) = first.cast::<PyTensor>()
            && tensor.get().load()?.is_sparse()
            && arguments.keywords.iter().all(|(name, _)| *name != "out")
        {
            return self.on_sparse_values(tensor.get().load()?.layout_name() == "sparse_coo", arguments);
        }
        let casts = overload.operation.has(flags::AUTOCAST) && autocast::is_on();
        let is_plain = !self.copies_back
            && !casts
            && arguments.keywords.iter().all(|(name, _)| *name != "out" && overload.respelled(name) == *name);
        let first_node = next_node_number();
        let result = match arguments.packed {
            Some((args, kwargs)) if is_plain => body.call(args, kwargs),
            _ => self.run_in_steps(body, overload, arguments),
        }
        .map_err(|error| self.named(py, error))?;
        if let Some(node) = self.node
            && let Ok(tensor) = result.cast::<PyTensor>()
        {
            tensor.get().load()?.name_node(node, first_node);
        }
        Ok(result)
    }

    #[cold]
    fn on_sparse_values<'py>(&self, is_coo: bool, arguments: Arguments<'_, 'py>) -> PyResult<Object<'py>> {
        let (py, given) = (arguments.py, Argument::to_owned(arguments.positional[0]));
        let sparse = if is_coo { step(py, "coalesce", &[&given])? } else { given };
        let values = step(py, "values", &[&sparse])?;
        let positional: Vec<_> =
            [values.as_borrowed()].into_iter().chain(arguments.positional[1..].iter().copied()).collect();
        let result = self.run_composed(Arguments::new(py, &positional, arguments.keywords))?;
        step(py, "sparse_with_values", &[&sparse, &result])
    }

    /// The keywords under their parameters' names, and apart from them `out`.
    pub(super) fn keywords_for_body<'py>(
        &self,
        arguments: &Arguments<'_, 'py>,
    ) -> PyResult<(Bound<'py, PyDict>, Option<Object<'py>>)> {
        let (overload, kwargs, mut out) = (&self.overloads[0], PyDict::new(arguments.py), None);
        for &(name, value) in arguments.keywords {
            let own = overload.respelled(name);
            if own == "out" && overload.operation.has(flags::OUT) {
                out = (!value.is_none()).then(|| value.to_owned());
            } else if kwargs.contains(own)? {
                return Err(PyTypeError::new_err(format!("the argument '{own}' is given twice, under two names")));
            } else {
                kwargs.set_item(own, value)?;
            }
        }
        Ok((kwargs, out))
    }

    fn run_in_steps<'py>(
        &self,
        body: &Object<'py>,
        overload: &Overload,
        arguments: Arguments<'_, 'py>,
    ) -> PyResult<Object<'py>> {
        let (py, operation) = (arguments.py, overload.operation);
        let mut args: Vec<_> = arguments.positional.iter().map(|argument| Argument::to_owned(*argument)).collect();
        let (kwargs, out) = self.keywords_for_body(&arguments)?;
        if self.copies_back && args.is_empty() {
            args.push(kwargs.call_method1("pop", (operation.parameters[0].name, py.None()))?);
        }
        let target = self.copies_back.then(|| args[0].clone());
        if let Some(target) = &target {
            let needs_grad =
                |value: &Object<'py>| elements(value).is_ok_and(|own| own.is_some_and(|own| own.requires_grad()));
            // A derivative may save its input, which is about to be overwritten.
            if rushlight::is_grad_enabled()
                && (args.iter().any(needs_grad) || kwargs.values().iter().any(|value| needs_grad(&value)))
            {
                args[0] = step(py, "clone", &[target])?;
            }
        } else if let Some(out) = &out {
            if operation.has(flags::OUT_GIVES_DTYPE) && kwargs.get_item("dtype")?.is_none_or(|dtype| dtype.is_none()) {
                kwargs.set_item("dtype", out.getattr("dtype")?)?;
            }
        } else if operation.has(flags::CAST_DOWN | flags::CAST_UP) {
            let cast = |value: Object<'py>| match elements(&value)?.and_then(|own| autocast::target(operation, &own)) {
                Some(dtype) => step(py, "to", &[&value, dtype_object(py, dtype)?.as_any()]),
                None => Ok(value),
            };
            args = args.into_iter().map(cast).collect::<PyResult<_>>()?;
            kwargs.copy()?.iter().try_for_each(|(name, value)| kwargs.set_item(name, cast(value)?))?;
        }
        let suspended = (operation.has(flags::AUTOCAST) || target.is_some() || out.is_some()).then(autocast::suspend);
        let result = body.call(PyTuple::new(py, args)?, Some(&kwargs))?;
        drop(suspended);
        match (target, out) {
            (Some(target), _) => step(py, "write_back", &[&target, &result]).map(|_| target),
            (_, Some(out)) => write_out(operation, result, out),
            _ => Ok(result),
        }
    }

    /// The outermost name wins, since that is the one the user called.
    #[cold]
    fn named(&self, py: Python<'_>, error: PyErr) -> PyErr {
        let (name, raised) = (&self.name, error.value(py));
        let rewrite = || -> PyResult<Option<PyErr>> {
            if raised.is_instance_of::<PyAttributeError>() {
                let is_of_tensors = py.get_type::<PyTensor>().hasattr(raised.getattr("name")?.extract::<String>()?)?;
                let message = format!("{name}: expected a tensor, not {}", type_name(&raised.getattr("obj")?));
                return Ok(is_of_tensors.then(|| PyTypeError::new_err(message)));
            }
            let kinds = (
                py.get_type::<PyRuntimeError>(),
                py.get_type::<PyIndexError>(),
                py.get_type::<PyValueError>(),
                py.get_type::<PyTypeError>(),
            );
            let (message,): (String,) = raised.getattr("args")?.extract()?;
            if raised.is_instance(kinds.into_pyobject(py)?.as_any())? && !message.starts_with(&format!("{name}(")) {
                let is_name =
                    |text: &str| !text.is_empty() && text.chars().all(|own| own == '_' || own.is_ascii_alphanumeric());
                let cause =
                    message.split_once(": ").filter(|(inner, _)| is_name(inner)).map_or(&*message, |(_, rest)| rest);
                raised.setattr("args", (format!("{name}: {cause}"),))?;
            }
            Ok(None)
        };
        rewrite().ok().flatten().unwrap_or(error)
    }
}

fn write_out<'py>(operation: &Operation, result: Object<'py>, out: Object<'py>) -> PyResult<Object<'py>> {
    let (py, is_single) = (result.py(), result.is_instance_of::<PyTensor>());
    if !is_single && !out.is_instance_of::<PyTuple>() && !out.is_instance_of::<PyList>() {
        return Err(PyTypeError::new_err(format!(
            "out must be a tuple of {} tensors, not {}",
            result.len()?,
            type_name(&out)
        )));
    }
    let keeps_shape =
        operation.has(flags::KEEPS_OUT_SHAPE) && result.call_method0("numel")?.eq(out.call_method0("numel")?)?;
    let result = if keeps_shape { step(py, "view_as", &[&result, &out])? } else { result };
    let listed = |value: &Object<'py>| {
        if is_single { PyList::new(py, [value]) } else { PyList::new(py, value.extract::<Vec<Object>>()?) }
    };
    let (results, outs) = (listed(&result)?, listed(&out)?);
    for (result, out) in results.iter().zip(&outs) {
        if let Some((result, out)) = crate::arguments::tensor(&result)?.zip(crate::arguments::tensor(&out)?) {
            operation.check_out_dtype(&result, &out).map_err(crate::errors::exception)?;
        }
    }
    step(py, "write_out", &[&results, &outs])?;
    if is_single { Ok(out) } else { result.get_type().call1((outs,)) }
}
