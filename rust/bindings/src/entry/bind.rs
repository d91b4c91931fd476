//! Matching a call's arguments to the parameters of a native operation.

use super::{Argument, Arguments, Entry, Object};
use crate::arguments::{self, convert};
use crate::errors::type_name;
use crate::types::PyLayout;
use pyo3::exceptions::{PyNotImplementedError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::PyInt;
use rushlight::Scalar;
use rushlight::internal::{Extras, Kind, Operation, Parameter, Value, flags};
use smallvec::SmallVec;

/// Below this many elements, giving up the GIL costs more than the work.
const WORTH_DETACHING: usize = 1 << 14;

/// Parameters that every operation also takes under NumPy's or an older name.
const KEYWORD_ALIASES: [(&str, &str); 4] =
    [("dim", "axis"), ("keepdim", "keepdims"), ("size", "shape"), ("other", "src")];

pub struct Overload {
    pub operation: &'static Operation,
    slots: Vec<Slot>,
    positional: usize,
    /// The place of the device, for a factory that has no tensor to take it from.
    free_device: Option<usize>,
}

/// What binding needs to know of a parameter.
struct Slot {
    parameter: &'static Parameter,
    keyword: &'static str,
    /// Empty if it has none.
    alias: &'static str,
    default: Option<Value>,
}

/// One value for each parameter.
pub type Values = SmallVec<[Value; 8]>;

/// A call's arguments in the registry's terms.
#[derive(Clone, Default)]
pub struct Binding {
    pub values: Values,
    pub extras: Extras,
}

/// What a parameter got.
pub enum Given<'a, 'py> {
    One(Argument<'a, 'py>),
    /// Sizes that stand for themselves, as in `view(2, 3)`.
    Spread(&'a [Argument<'a, 'py>]),
    Default(&'static Value),
}

/// Why an overload does not fit. It becomes text only if no other does.
#[derive(Clone, Copy)]
enum Misfit<'a, 'py> {
    TooMany,
    Missing(&'static Parameter),
    WrongType(&'a str, Argument<'a, 'py>),
    Unexpected(&'a str),
}

impl Overload {
    pub fn new(operation: &'static Operation) -> Overload {
        let positional = operation.parameters.iter().filter(|parameter| !parameter.keyword_only).count();
        let place_of = |kind| operation.parameters.iter().position(|parameter| parameter.kind == kind);
        let free_device = place_of(Kind::Device).filter(|_| place_of(Kind::Tensor).is_none());
        let is_taken = |name| operation.parameters.iter().any(|parameter| parameter.keyword() == name);
        let slot = |parameter: &'static Parameter| {
            let keyword = parameter.keyword();
            let alias = KEYWORD_ALIASES.iter().find(|(own, alias)| *own == keyword && !is_taken(*alias));
            Slot { parameter, keyword, alias: alias.map_or("", |(_, alias)| alias), default: parameter.default_value() }
        };
        Overload { operation, slots: operation.parameters.iter().map(slot).collect(), positional, free_device }
    }

    /// The parameter's own name, if `keyword` is an alias.
    pub fn respelled<'a>(&self, keyword: &'a str) -> &'a str {
        self.slots.iter().find(|slot| slot.alias == keyword).map_or(keyword, |slot| slot.keyword)
    }

    /// Fills `values` and `extras`, or says why not.
    #[inline(always)]
    fn bind<'a, 'py>(
        &'static self,
        entry: &Entry,
        &Arguments { positional, keywords, .. }: &Arguments<'a, 'py>,
        values: &mut Values,
        extras: &mut Extras,
        note: &mut impl FnMut(Given<'a, 'py>),
    ) -> PyResult<Option<Misfit<'a, 'py>>> {
        let parameters = self.operation.parameters;
        let spreads = positional.len() > self.positional;
        if spreads && parameters[..self.positional].last().is_none_or(|last| last.kind != Kind::Sizes) {
            return Ok(Some(Misfit::TooMany));
        }
        let mut used = 0u64;
        for (place, Slot { parameter, keyword, alias, default }) in self.slots.iter().enumerate() {
            let object = if place < self.positional && place < positional.len() {
                positional[place]
            } else if let Some(found) = keywords.iter().position(|(name, _)| name == keyword || name == alias) {
                used |= 1 << found.min(63);
                keywords[found].1
            } else if let Some(default) = default {
                note(Given::Default(default));
                values.push(default.clone());
                continue;
            } else {
                return Ok(Some(Misfit::Missing(parameter)));
            };
            let is_spread = spreads && place + 1 == self.positional;
            note(if is_spread { Given::Spread(&positional[place..]) } else { Given::One(object) });
            // The commonest arguments go straight to their place. Copying a value that was just put together stalls.
            match parameter.kind {
                Kind::Tensor | Kind::TensorOrNumber => {
                    if let Some(tensor) = arguments::tensor(&object)? {
                        values.push(Value::Tensor(tensor));
                        continue;
                    }
                }
                Kind::Int if object.is_exact_instance_of::<PyInt>() => {
                    if let Some(number) = arguments::integer(&object)? {
                        values.push(Value::Scalar(Scalar::Int(number)));
                        continue;
                    }
                }
                _ => {}
            }
            let value = if is_spread {
                arguments::each(positional[place..].iter().map(|size| (*size).to_owned()), arguments::integer)?
                    .map(Value::Ints)
            } else if parameter.optional && object.is_none() {
                Some(Value::None)
            } else {
                convert(&object, parameter.kind)?
            };
            let Some(value) = value else { return Ok(Some(Misfit::WrongType(keyword, object))) };
            values.push(value);
        }
        if let Some(place) = self.free_device
            && matches!(values[place], Value::None)
            && let Some(device) = crate::device::default_device()?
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

    #[inline]
    pub fn is_heavy(&self, values: &[Value]) -> bool {
        let flags = self.operation.flags;
        let large = |value: &Value| match value {
            Value::Ints(sizes) if flags & flags::FACTORY != 0 => {
                sizes.iter().copied().fold(1, i64::saturating_mul) >= WORTH_DETACHING as i64
            }
            // A copy from a GPU waits for all the work before it.
            value => value.tensors().iter().any(|tensor| {
                tensor.numel() >= WORTH_DETACHING || (flags & flags::ANY_DEVICE != 0 && tensor.device().is_async())
            }),
        };
        flags & (flags::VIEW | flags::QUERY) == 0 && values.iter().any(large)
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
        Kind::Any => "object",
    }
}

impl Entry {
    /// The first overload that fits, with `values` and `extras` filled. If none does, an operator's answer, or else an error.
    #[inline(always)]
    pub(super) fn bind<'a, 'py>(
        &'static self,
        arguments: &Arguments<'a, 'py>,
        values: &mut Values,
        extras: &mut Extras,
        mut note: impl FnMut(Given<'a, 'py>),
    ) -> PyResult<Result<&'static Overload, Object<'py>>> {
        let mut misfit = None;
        for overload in &self.overloads {
            extras.copy_back = self.copies_back;
            let Some(reason) = overload.bind(self, arguments, values, extras, &mut note)? else {
                return Ok(Ok(overload));
            };
            misfit.get_or_insert(reason);
            values.clear();
            *extras = Extras::default();
        }
        if self.is_operator {
            return Ok(Err(arguments.py.NotImplemented().into_bound(arguments.py)));
        }
        Err(PyTypeError::new_err(self.explain(misfit, arguments.positional, arguments.keywords)))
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
