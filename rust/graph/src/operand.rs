//! A step's arguments: as they are stored, and as a run fills them in.

use crate::json::{self, Json, unexpected};
use rushlight_tensor::internal::Handle;
use rushlight_tensor::internal::Index;
use rushlight_tensor::internal::MemoryFormat;
use rushlight_tensor::internal::{Kind, Parameter, Value, mismatch};
use rushlight_tensor::{DType, Device, Result, Scalar, Tensor};

pub const MEMORY_FORMATS: [(&str, MemoryFormat); 4] = [
    ("contiguous_format", MemoryFormat::Contiguous),
    ("preserve_format", MemoryFormat::Preserve),
    ("channels_last", MemoryFormat::ChannelsLast),
    ("channels_last_3d", MemoryFormat::ChannelsLast3d),
];

#[derive(Clone)]
pub enum Operand {
    Literal(Value),
    /// The value with this number.
    Earlier(usize),
    List(Vec<Operand>),
    /// Start, stop and step.
    Slice(Box<[Operand; 3]>),
    Ellipsis,
    /// Wherever the model runs.
    Device,
}

/// What a run holds for one value. A handle, since `unsqueeze_` and the like change a tensor's shape.
pub enum Slot {
    Tensor(Handle),
    Number(Scalar),
    Freed,
}

impl Slot {
    pub fn tensor(&self) -> Result<Tensor> {
        if let Slot::Tensor(handle) = self { Ok(handle.load()) } else { Err(mismatch()) }
    }
}

/// For each value so far, whether it is a tensor, and not a number.
#[derive(Default)]
pub struct Defined(pub Vec<bool>);

impl Defined {
    fn earlier(&self, json: &Json, is_tensor: bool) -> Option<usize> {
        let number = json.as_str()?.strip_prefix('%')?.parse().ok()?;
        (self.0.get(number) == Some(&is_tensor)).then_some(number)
    }

    pub fn tensor(&self, json: &Json) -> Result<usize> {
        self.earlier(json, true).ok_or_else(|| unexpected(json, "an earlier tensor"))
    }

    fn number(&self, json: &Json) -> Result<Operand> {
        let literal = match json {
            Json::Bool(value) => Some(Scalar::Bool(*value)),
            Json::Number(value) if value.is_f64() => value.as_f64().map(Scalar::Float),
            Json::Number(value) => value.as_i64().map(Scalar::Int).or(value.as_u64().map(Scalar::UInt)),
            Json::String(text) if ["inf", "-inf", "nan"].contains(&&**text) => text.parse().ok().map(Scalar::Float),
            Json::Object(parts) if parts.len() == 2 => {
                let part = |name| match self.number(parts.get(name)?).ok()? {
                    Operand::Literal(Value::Scalar(Scalar::Float(value))) => Some(value),
                    _ => None,
                };
                part("real").zip(part("imag")).map(|(real, imaginary)| Scalar::Complex(real, imaginary))
            }
            _ => None,
        };
        let literal = literal.map(|value| Operand::Literal(Value::Scalar(value)));
        literal.or_else(|| self.earlier(json, false).map(Operand::Earlier)).ok_or_else(|| unexpected(json, "a number"))
    }

    fn tensor_or_number(&self, json: &Json) -> Result<Operand> {
        self.earlier(json, true).map_or_else(|| self.number(json), |tensor| Ok(Operand::Earlier(tensor)))
    }

    fn index(&self, json: &Json) -> Result<Operand> {
        let bound = |json: &Json| Ok(json::optional(json, |json| self.number(json))?.unwrap_or(NONE));
        match json {
            Json::Null => Ok(NONE),
            Json::Array(_) => {
                let bounds = json::list(json, bound)?.try_into().map_err(|_| unexpected(json, "a slice"))?;
                Ok(Operand::Slice(bounds))
            }
            _ if json == "..." => Ok(Operand::Ellipsis),
            _ => self.tensor_or_number(json),
        }
    }

    pub fn operand(&self, json: &Json, parameter: &Parameter) -> Result<Operand> {
        let tensor = |json: &Json| self.tensor(json).map(Operand::Earlier);
        Ok(match parameter.kind {
            Kind::Device if json.is_null() => Operand::Device,
            _ if json.is_null() && parameter.optional => NONE,
            Kind::Device | Kind::Generator | Kind::Any => return Err(unexpected(json, "null")),
            Kind::Bool | Kind::Int | Kind::Float | Kind::Scalar => self.number(json)?,
            Kind::Text => Operand::Literal(Value::Text(json::text(json)?.into())),
            Kind::Ints | Kind::Sizes if self.earlier(json, true).is_some() => tensor(json)?,
            Kind::Ints | Kind::Sizes => Operand::List(json::list(json, |json| self.number(json))?),
            Kind::Tensor => tensor(json)?,
            Kind::TensorOrNumber => self.tensor_or_number(json)?,
            Kind::Tensors => Operand::List(json::list(json, tensor)?),
            Kind::DType => Operand::Literal(Value::DType(json::dtype(json)?)),
            Kind::MemoryFormat => match MEMORY_FORMATS.iter().find(|(name, _)| json == name) {
                Some(&(_, format)) => Operand::Literal(Value::MemoryFormat(format)),
                None => return Err(unexpected(json, "a memory format")),
            },
            Kind::Indices => Operand::List(json::list(json, |json| self.index(json))?),
        })
    }
}

const NONE: Operand = Operand::Literal(Value::None);

macro_rules! literals {
    ($($type:ty, $given:ident => $value:expr;)*) => {$(
        impl From<$type> for Operand {
            fn from($given: $type) -> Operand {
                Operand::Literal($value)
            }
        }
    )*};
}

literals! {
    bool, flag => flag.into();
    i64, number => Value::Scalar(Scalar::Int(number));
    f64, number => Value::Scalar(Scalar::Float(number));
    &str, text => Value::Text(text.into());
    DType, dtype => dtype.into();
}

impl From<usize> for Operand {
    fn from(value: usize) -> Operand {
        Operand::Earlier(value)
    }
}

impl Operand {
    /// The value that it is, if it is no literal or list.
    pub fn value(&self) -> Option<usize> {
        if let Operand::Earlier(value) = self { Some(*value) } else { None }
    }

    /// The real number that it is.
    pub fn number(&self) -> Option<f64> {
        match self {
            Operand::Literal(Value::Scalar(number @ (Scalar::Int(_) | Scalar::Float(_)))) => Some(number.to_f64()),
            _ => None,
        }
    }

    pub fn text(&self) -> Option<&str> {
        if let Operand::Literal(Value::Text(text)) = self { Some(text) } else { None }
    }

    /// Its integers, if all are literals.
    pub fn integers(&self) -> Option<Vec<i64>> {
        match self {
            Operand::Literal(Value::Scalar(Scalar::Int(number))) => Some(vec![*number]),
            Operand::Literal(Value::Ints(numbers)) => Some(numbers.to_vec()),
            Operand::List(items) => {
                items.iter().map(Operand::integers).collect::<Option<Vec<_>>>().map(|all| all.concat())
            }
            _ => None,
        }
    }

    /// Puts what `replace` gives in the place of each value that it refers to.
    pub fn substitute(&mut self, replace: &mut dyn FnMut(usize) -> Operand) {
        match self {
            Operand::Earlier(number) => *self = replace(*number),
            Operand::List(items) => items.iter_mut().for_each(|item| item.substitute(replace)),
            Operand::Slice(bounds) => bounds.iter_mut().for_each(|bound| bound.substitute(replace)),
            _ => {}
        }
    }

    /// Calls `visit` with the number of each value that it refers to.
    pub fn for_each_value(&self, visit: &mut dyn FnMut(usize)) {
        match self {
            Operand::Earlier(number) => visit(*number),
            Operand::List(items) => items.iter().for_each(|item| item.for_each_value(visit)),
            Operand::Slice(bounds) => bounds.iter().for_each(|bound| bound.for_each_value(visit)),
            _ => {}
        }
    }

    fn single(&self, slots: &[Slot]) -> Result<Value> {
        match self {
            Operand::Literal(value) => Ok(value.clone()),
            &Operand::Earlier(number) => match &slots[number] {
                Slot::Number(value) => Ok(Value::Scalar(*value)),
                slot => slot.tensor().map(Value::Tensor),
            },
            _ => Err(mismatch()),
        }
    }

    fn integer(&self, slots: &[Slot]) -> Result<Option<i64>> {
        match self.single(slots)? {
            Value::None => Ok(None),
            Value::Scalar(value @ (Scalar::Int(_) | Scalar::Bool(_))) => Ok(Some(value.to_i64())),
            _ => Err(mismatch()),
        }
    }

    fn index(&self, slots: &[Slot]) -> Result<Index> {
        Ok(match self {
            Operand::Ellipsis => Index::Ellipsis,
            Operand::Slice(bounds) => {
                let [start, stop, step] = &**bounds;
                Index::Slice(start.integer(slots)?, stop.integer(slots)?, step.integer(slots)?.unwrap_or(1))
            }
            _ => match self.single(slots)? {
                Value::None => Index::NewAxis,
                Value::Scalar(Scalar::Bool(taken)) => Index::Bool(taken),
                Value::Scalar(Scalar::Int(position)) => Index::Int(position),
                Value::Tensor(tensor) => Index::Tensor(tensor),
                _ => return Err(mismatch()),
            },
        })
    }

    /// The argument for a parameter of `kind`, in a run that has come this far.
    pub fn evaluate(&self, kind: Kind, slots: &[Slot], device: Device) -> Result<Value> {
        let tensor = |item: &Operand| item.single(slots)?.tensors().first().cloned().ok_or_else(mismatch);
        let integer = |item: &Operand| item.integer(slots)?.ok_or_else(mismatch);
        Ok(match (self, kind) {
            (Operand::Device, _) => Value::Device(device),
            (Operand::List(items), Kind::Tensors) => Value::Tensors(items.iter().map(tensor).collect::<Result<_>>()?),
            (Operand::List(items), Kind::Indices) => {
                Value::Indices(items.iter().map(|item| item.index(slots)).collect::<Result<_>>()?)
            }
            (Operand::List(items), _) => Value::Ints(items.iter().map(integer).collect::<Result<_>>()?),
            _ => match self.single(slots)? {
                Value::Scalar(number) if kind == Kind::TensorOrNumber => Value::Tensor(Tensor::number(number)),
                Value::Tensor(listed) if matches!(kind, Kind::Ints | Kind::Sizes) => {
                    Value::Ints(listed.to_vec::<i64>()?.into())
                }
                value => value,
            },
        })
    }
}
