//! One call from Python to a registered operation: choosing the overload, running it, and wrapping the result.

use crate::arguments::{self, convert};
use crate::errors::{OrRaise, type_name};
use crate::handle::Fresh;
use crate::tensor::scalar_object;
use crate::types::{PyLayout, dtype_object};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyNotImplementedError, PyTypeError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;
use rushlight::Device;
use rushlight::internal::{Extras, Kind, Operation, Parameter, Value, flags};
use smallvec::SmallVec;

/// Below this many elements, giving up the GIL costs more than the work.
const WORTH_DETACHING: usize = 1 << 14;

type Argument<'a, 'py> = Borrowed<'a, 'py, PyAny>;

/// A function or method that Python can call.
pub struct Entry {
    pub name: String,
    pub overloads: Vec<Overload>,
    pub is_method: bool,
    /// The `name_` form of an operation that has none of its own.
    pub copies_back: bool,
    /// It returns its first argument.
    pub in_place: bool,
    /// An operator answers `NotImplemented` to arguments that do not fit.
    pub is_operator: bool,
    pub reflected: bool,
}

pub struct Overload {
    pub operation: &'static Operation,
    defaults: Vec<Option<Value>>,
    positional: usize,
    /// The place of the device, for a factory that has no tensor to take it from.
    free_device: Option<usize>,
}

/// Why an overload does not fit. It becomes text only if no other does.
#[derive(Clone, Copy)]
enum Misfit<'a, 'py> {
    TooMany,
    Missing(&'static Parameter),
    WrongType(&'a str, Argument<'a, 'py>),
    Unexpected(&'a str),
}

/// NumPy's and older spellings.
fn is_alias(keyword: &str, parameter: &Parameter) -> bool {
    matches!(
        (keyword, parameter.name),
        ("axis", "dim") | ("keepdims", "keepdim") | ("shape", "size") | ("src", "other")
    )
}

impl Overload {
    pub fn new(operation: &'static Operation) -> Overload {
        let positional = operation.parameters.iter().filter(|parameter| !parameter.keyword_only).count();
        let place_of = |kind| operation.parameters.iter().position(|parameter| parameter.kind == kind);
        let free_device = place_of(Kind::Device).filter(|_| place_of(Kind::Tensor).is_none());
        Overload {
            operation,
            defaults: operation.parameters.iter().map(Parameter::default_value).collect(),
            positional,
            free_device,
        }
    }

    /// Fills `values` and `extras`, or says why not.
    fn bind<'a, 'py>(
        &self,
        entry: &Entry,
        positional: &[Argument<'a, 'py>],
        keywords: &[(&'a str, Argument<'a, 'py>)],
        values: &mut SmallVec<[Value; 8]>,
        extras: &mut Extras,
    ) -> PyResult<Option<Misfit<'a, 'py>>> {
        let parameters = self.operation.parameters;
        let spreads = positional.len() > self.positional;
        if spreads && parameters[..self.positional].last().is_none_or(|last| last.kind != Kind::Sizes) {
            return Ok(Some(Misfit::TooMany));
        }
        let mut used = 0u64;
        for (place, parameter) in parameters.iter().enumerate() {
            let object = if place < self.positional && place < positional.len() {
                positional[place]
            } else if let Some(found) =
                keywords.iter().position(|(name, _)| *name == parameter.keyword() || is_alias(name, parameter))
            {
                used |= 1 << found.min(63);
                keywords[found].1
            } else if let Some(default) = &self.defaults[place] {
                values.push(default.clone());
                continue;
            } else {
                return Ok(Some(Misfit::Missing(parameter)));
            };
            let value = if spreads && place + 1 == self.positional {
                arguments::each(positional[place..].iter().map(|size| (*size).to_owned()), arguments::integer)?
                    .map(Value::Ints)
            } else if parameter.optional && object.is_none() {
                Some(Value::None)
            } else {
                convert(&object, parameter.kind)?
            };
            let Some(value) = value else { return Ok(Some(Misfit::WrongType(parameter.keyword(), object))) };
            values.push(value);
        }
        if let Some(place) = self.free_device
            && matches!(values[place], Value::None)
            && let Some(device) = crate::types::default_device()?
        {
            values[place] = Value::Device(device);
        }
        for (_, &(name, object)) in
            keywords.iter().enumerate().filter(|(place, _)| *place > 63 || used >> place & 1 == 0)
        {
            let has = |flag| self.operation.flags & flag != 0;
            let fits = match name {
                "out" if has(flags::OUT) && !entry.in_place => object.is_none() || read_out(&object, extras)?,
                "requires_grad" if has(flags::FACTORY) => {
                    object.extract().map(|wanted: Option<bool>| extras.requires_grad = wanted == Some(true)).is_ok()
                }
                "pin_memory" if has(flags::FACTORY) => object.is_none() || object.extract::<bool>().is_ok(),
                "layout" if has(flags::FACTORY) => match object.cast::<PyLayout>() {
                    Ok(layout) if layout.get().0 != "strided" => {
                        return Err(PyNotImplementedError::new_err(format!(
                            "{} makes dense tensors: call to_sparse() on one",
                            entry.name
                        )));
                    }
                    layout => layout.is_ok() || object.is_none(),
                },
                _ => return Ok(Some(Misfit::Unexpected(name))),
            };
            if !fits {
                return Ok(Some(Misfit::WrongType(name, object)));
            }
        }
        Ok(None)
    }

    fn is_heavy(&self, values: &[Value]) -> bool {
        let flags = self.operation.flags;
        let large = |value: &Value| match value {
            Value::Ints(sizes) if flags & flags::FACTORY != 0 => {
                sizes.iter().copied().fold(1, i64::saturating_mul) >= WORTH_DETACHING as i64
            }
            // A copy from a GPU waits for all the work before it.
            value => value.tensors().iter().any(|tensor| {
                tensor.numel() >= WORTH_DETACHING || (flags & flags::ANY_DEVICE != 0 && tensor.device() != Device::Cpu)
            }),
        };
        flags & flags::VIEW == 0 && values.iter().any(large)
    }

    /// The parameters as Python writes them, with their types if `typed`.
    pub fn signature(&self, is_method: bool, typed: bool) -> String {
        let mut parts = Vec::new();
        for (place, parameter) in self.operation.parameters.iter().enumerate().skip(is_method.into()) {
            if place == self.positional {
                parts.push("*".into());
            }
            let kind = if typed { format!(": {}", describe(parameter.kind)) } else { String::new() };
            let equals = if parameter.default.is_empty() { "" } else { "=" };
            parts.push(format!("{}{kind}{equals}{}", parameter.keyword(), parameter.default));
        }
        parts.join(", ")
    }
}

fn read_out(object: &Bound<'_, PyAny>, extras: &mut Extras) -> PyResult<bool> {
    let out = match arguments::tensor(object)? {
        Some(single) => Some(vec![single]),
        None => arguments::sequence(object, arguments::tensor)?,
    };
    extras.out = out.unwrap_or_default();
    Ok(!extras.out.is_empty())
}

fn describe(kind: Kind) -> &'static str {
    match kind {
        Kind::Bool => "bool",
        Kind::Int => "int",
        Kind::Float => "float",
        Kind::Scalar => "number",
        Kind::Text => "str",
        Kind::Ints | Kind::Sizes => "int or ints",
        Kind::Tensor => "Tensor",
        Kind::TensorOrNumber => "Tensor or number",
        Kind::Tensors => "list of Tensors",
        Kind::DType => "dtype",
        Kind::Device => "device",
        Kind::MemoryFormat => "memory_format",
        Kind::Generator => "Generator",
        Kind::Indices => "indices",
    }
}

impl Entry {
    pub fn call<'a, 'py>(
        &self,
        py: Python<'py>,
        positional: &[Argument<'a, 'py>],
        keywords: &[(&'a str, Argument<'a, 'py>)],
    ) -> PyResult<Bound<'py, PyAny>> {
        if crate::trace::is_on() {
            return crate::trace::record(py, self, positional, keywords);
        }
        let mut values = SmallVec::new();
        let mut misfit = None;
        for overload in &self.overloads {
            let mut extras = Extras { copy_back: self.copies_back, ..Extras::default() };
            values.clear();
            if let Some(reason) = overload.bind(self, positional, keywords, &mut values, &mut extras)? {
                misfit.get_or_insert(reason);
                continue;
            }
            let heavy = overload.is_heavy(&values);
            let mut run = || overload.operation.call(&mut values, &extras);
            let result = if heavy { crate::gil::release(py, run) } else { run() }.or_raise()?;
            if self.in_place || !extras.out.is_empty() {
                let written = extras.out.iter().chain(values.first().map_or(&[][..], Value::tensors));
                written
                    .filter(|tensor| tensor.has_moved())
                    .for_each(|tensor| crate::storage::release_replaced(py, tensor));
            }
            let keyword = |wanted| keywords.iter().find(|(name, _)| *name == wanted).map(|(_, object)| *object);
            if let (Value::Tensor(tensor), Some(wanted)) = (&result, keyword("pin_memory"))
                && wanted.is_truthy()?
            {
                crate::cuda::pin_in_place(tensor)?;
            }
            return match (result, positional.first().copied().or_else(|| keyword("input")), keyword("out")) {
                (_, Some(target), _) if self.in_place => Ok(target.to_owned()),
                (Value::Named(fields, _), _, Some(out)) if !out.is_none() => {
                    named_result(&self.name, fields, out.to_owned())
                }
                (_, _, Some(out)) if !out.is_none() => Ok(out.to_owned()),
                (result, ..) => self.wrap(py, result),
            };
        }
        if self.is_operator {
            return Ok(py.NotImplemented().into_bound(py));
        }
        Err(PyTypeError::new_err(self.explain(misfit, positional, keywords)))
    }

    /// The overload that `call` would run.
    pub fn choose<'a, 'py>(
        &self,
        positional: &[Argument<'a, 'py>],
        keywords: &[(&'a str, Argument<'a, 'py>)],
    ) -> PyResult<Option<&'static Operation>> {
        for overload in &self.overloads {
            if overload.bind(self, positional, keywords, &mut SmallVec::new(), &mut Extras::default())?.is_none() {
                return Ok(Some(overload.operation));
            }
        }
        Ok(None)
    }

    fn wrap<'py>(&self, py: Python<'py>, result: Value) -> PyResult<Bound<'py, PyAny>> {
        match result {
            Value::Tensor(tensor) => Fresh::new(tensor).into_bound_py_any(py),
            Value::Tensors(tensors) => PyTuple::new(py, tensors.into_iter().map(Fresh::new)).map(Bound::into_any),
            Value::Named(fields, tensors) => {
                named_result(&self.name, fields, PyTuple::new(py, tensors.map(Fresh::new))?.into_any())
            }
            Value::Scalar(value) => scalar_object(py, value),
            Value::DType(dtype) => dtype_object(py, dtype).map(Bound::into_any),
            _ => Ok(py.None().into_bound(py)),
        }
    }

    #[cold]
    fn explain(&self, misfit: Option<Misfit>, positional: &[Argument], keywords: &[(&str, Argument)]) -> String {
        let problem = match misfit.filter(|_| self.overloads.len() == 1) {
            Some(Misfit::TooMany) => "too many positional arguments".into(),
            Some(Misfit::Missing(parameter)) => format!("the argument '{}' is missing", parameter.keyword()),
            Some(Misfit::WrongType(name, object)) => {
                format!("the argument '{name}' cannot be this {}", type_name(&object))
            }
            Some(Misfit::Unexpected(name)) => format!("the argument '{name}' is unknown or given twice"),
            None => {
                let unnamed = positional.iter().skip(self.is_method.into()).map(|object| type_name(object));
                let named = keywords.iter().map(|(name, object)| format!("{name}={}", type_name(object)));
                format!("the arguments ({}) do not fit", unnamed.chain(named).collect::<Vec<_>>().join(", "))
            }
        };
        let forms: Vec<_> = self
            .overloads
            .iter()
            .map(|overload| format!("\n  {}({})", self.name, overload.signature(self.is_method, true)))
            .collect();
        format!("{}: {problem}. It is called as{}", self.name, forms.concat())
    }
}

fn named_result<'py>(name: &str, fields: &[&str; 2], tensors: Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    static MAKE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    MAKE.import(tensors.py(), "rushlight._tuples", "named_result")?.call1((name, (fields[0], fields[1]), tensors))
}
