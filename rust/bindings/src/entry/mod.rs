//! The one entry: every call from Python to an operation, native or composed, comes through `Entry::call`.
//!
//! ```text
//! Python ─→ __torch_function__ ─→ bind once ─→ modes ─→ a row of the registry, or a function in Python
//! ```

mod bind;
mod composed;
mod export;
pub mod modes;
mod overrides;
mod record;

pub use record::PyOperation;

use crate::errors::OrRaise;
use crate::handle::Fresh;
use crate::tensor::scalar_object;
use crate::types::dtype_object;
use bind::{Overload, Values};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyDict, PyString, PyTuple};
use rushlight::internal::{Extras, Value, flags};
use smallvec::SmallVec;
use std::sync::OnceLock;

type Object<'py> = Bound<'py, PyAny>;
type Argument<'a, 'py> = Borrowed<'a, 'py, PyAny>;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    composed::register(module)?;
    modes::register(module)?;
    overrides::register(module)?;
    record::register(module)?;
    export::register(module)
}

/// A function or method that Python can call.
pub struct Entry {
    name: String,
    /// A composed operation has one.
    overloads: Vec<Overload>,
    /// A composed operation's function.
    body: Option<Py<PyAny>>,
    /// The name that a composed operation gives its result's node.
    node: Option<&'static str>,
    /// The object that Python calls.
    callable: OnceLock<Py<PyAny>>,
    is_method: bool,
    /// The `name_` form of an operation that has none of its own.
    copies_back: bool,
    /// It returns its first argument.
    in_place: bool,
    /// An operator answers `NotImplemented` to arguments that do not fit.
    is_operator: bool,
    reflected: bool,
}

/// The arguments of one call, as they were given.
#[derive(Clone, Copy)]
struct Arguments<'a, 'py> {
    py: Python<'py>,
    positional: &'a [Argument<'a, 'py>],
    keywords: &'a [(&'a str, Argument<'a, 'py>)],
    /// The same, if the caller has them in this form.
    packed: Option<(&'a Bound<'py, PyTuple>, Option<&'a Bound<'py, PyDict>>)>,
}

impl<'a, 'py> Arguments<'a, 'py> {
    #[inline]
    fn new(py: Python<'py>, positional: &'a [Argument<'a, 'py>], keywords: &'a [(&'a str, Argument<'a, 'py>)]) -> Self {
        Arguments { py, positional, keywords, packed: None }
    }

    /// Gives `body` the arguments in a tuple and a dictionary.
    #[inline]
    fn unpack<T>(
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
        body: impl FnOnce(Arguments<'_, 'py>) -> PyResult<T>,
    ) -> PyResult<T> {
        let (py, packed, mut positional) = (args.py(), Some((args, kwargs)), SmallVec::<[_; 8]>::new());
        args.iter_borrowed().for_each(|argument| positional.push(argument));
        let Some(kwargs) = kwargs else {
            return body(Arguments { py, positional: &positional, keywords: &[], packed });
        };
        let (mut held, mut keywords) = (SmallVec::<[_; 4]>::new(), SmallVec::<[_; 4]>::new());
        for (name, value) in kwargs {
            held.push((name.cast_into::<PyString>()?, value));
        }
        for (name, value) in &held {
            keywords.push((name.to_str()?, value.as_borrowed()));
        }
        body(Arguments { py, positional: &positional, keywords: &keywords, packed })
    }

    fn pack(&self) -> PyResult<(Bound<'py, PyTuple>, Bound<'py, PyDict>)> {
        Ok((PyTuple::new(self.py, self.positional)?, self.keywords.iter().copied().into_py_dict(self.py)?))
    }

    #[inline]
    fn keyword(&self, wanted: &str) -> Option<Argument<'a, 'py>> {
        self.keywords.iter().find(|(name, _)| *name == wanted).map(|(_, object)| *object)
    }
}

impl Entry {
    fn new(name: String, is_method: bool, overloads: Vec<Overload>) -> Entry {
        let (in_place, callable) = (overloads[0].operation.has(flags::IN_PLACE), OnceLock::new());
        let (copies_back, is_operator, reflected) = Default::default();
        Entry {
            name,
            overloads,
            body: None,
            node: None,
            callable,
            is_method,
            copies_back,
            in_place,
            is_operator,
            reflected,
        }
    }

    #[inline]
    fn call<'py>(&'static self, arguments: Arguments<'_, 'py>) -> PyResult<Object<'py>> {
        if modes::any() || overrides::possible(&arguments) {
            return self.intercept(arguments);
        }
        if self.body.is_some() { self.run_composed(arguments) } else { self.call_native(arguments) }
    }

    #[inline(never)]
    fn call_native<'py>(&'static self, arguments: Arguments<'_, 'py>) -> PyResult<Object<'py>> {
        // Two variables, since making a `Binding` would copy the whole unfilled list.
        let mut values = Values::new();
        let mut extras = Extras::default();
        match self.bind(&arguments, &mut values, &mut extras, |_| ())? {
            Ok(overload) => self.run_native(overload, &mut values, &extras, &arguments),
            Err(refusal) => Ok(refusal),
        }
    }

    #[cold]
    fn intercept<'py>(&'static self, arguments: Arguments<'_, 'py>) -> PyResult<Object<'py>> {
        match overrides::dispatch(self, &arguments) {
            Ok(Some(answer)) => Ok(answer),
            Ok(None) => modes::dispatch(self, arguments),
            Err(error) if self.is_operator && error.is_instance_of::<PyTypeError>(arguments.py) => {
                Ok(arguments.py.NotImplemented().into_bound(arguments.py))
            }
            Err(error) => Err(error),
        }
    }

    #[inline(always)]
    fn run_native<'py>(
        &self,
        overload: &Overload,
        values: &mut [Value],
        extras: &Extras,
        arguments: &Arguments<'_, 'py>,
    ) -> PyResult<Object<'py>> {
        let (py, heavy) = (arguments.py, overload.is_heavy(values));
        let mut run = || overload.operation.call(values, extras);
        let result = if heavy { crate::gil::release(py, run) } else { run() }.or_raise()?;
        if !extras.out.is_empty() || overload.operation.has(flags::CHANGES_LAYOUT) {
            let resized = extras.out.iter().chain(values.iter().take(1).flat_map(Value::tensors));
            resized.for_each(|tensor| crate::storage::release_replaced(py, tensor));
        }
        if self.in_place {
            let target = arguments.positional.first().copied().or_else(|| arguments.keyword("input"));
            return target.map_or_else(|| self.wrap(py, result), |target| Ok(target.to_owned()));
        }
        if arguments.keywords.is_empty() {
            return self.wrap(py, result);
        }
        if let (Value::Tensor(tensor), Some(wanted)) = (&result, arguments.keyword("pin_memory"))
            && wanted.is_truthy()?
        {
            crate::cuda::pin_in_place(tensor)?;
        }
        match (result, arguments.keyword("out").filter(|out| !out.is_none())) {
            (Value::Named(fields, _), Some(out)) => named_result(&self.name, fields, out.to_owned()),
            (_, Some(out)) => Ok(out.to_owned()),
            (result, None) => self.wrap(py, result),
        }
    }

    #[inline(always)]
    fn wrap<'py>(&self, py: Python<'py>, result: Value) -> PyResult<Object<'py>> {
        let tuple = |tensors: Vec<_>| PyTuple::new(py, tensors.into_iter().map(Fresh::new)).map(Bound::into_any);
        match result {
            Value::Tensor(tensor) => Fresh::new(tensor).into_bound_py_any(py),
            Value::Tensors(tensors) => tuple(tensors),
            Value::Named(fields, tensors) => named_result(&self.name, fields, tuple(tensors)?),
            Value::Scalar(value) => scalar_object(py, value),
            Value::DType(dtype) => dtype_object(py, dtype).map(Bound::into_any),
            _ => Ok(py.None().into_bound(py)),
        }
    }

    fn callable<'py>(&self, py: Python<'py>) -> Object<'py> {
        self.callable.get().map_or_else(|| py.None(), |callable| callable.clone_ref(py)).into_bound(py)
    }
}

fn named_result<'py>(name: &str, fields: &[&str], tensors: Object<'py>) -> PyResult<Object<'py>> {
    static MAKE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = tensors.py();
    MAKE.import(py, "rushlight._support.tuples", "named_result")?.call1((name, PyTuple::new(py, fields)?, tensors))
}
