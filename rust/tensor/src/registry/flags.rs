//! What an operation offers beyond its plain call, and its most common [effects](super::Effects).

macro_rules! flags {
    ($($(#[doc = $doc:literal])+ $name:ident = $value:expr;)*) => {
        $($(#[doc = $doc])+ pub const $name: u32 = $value;)*

        /// All of them.
        pub const NAMED: &[(&str, u32)] = &[$((stringify!($name), $name)),*];
    };
}

flags! {
    /// A function of the top-level module.
    FUNCTION = 1;
    /// A method of its first argument.
    METHOD = 1 << 1;
    /// Both of those.
    BOTH = FUNCTION | METHOD;
    /// Neither: a building block for the Python layers.
    INTERNAL = 0;
    /// Takes `out=`, which must have the result's dtype, or gives the `dtype` argument where there is one.
    OUT = 1 << 2;
    /// Takes `out=`, of any dtype that is of no lower kind than the result's.
    OUT_CAST = OUT | 1 << 10;
    /// Its result fills an `out=` of as many elements in row-major order, whatever that one's shape.
    KEEPS_OUT_SHAPE = 1 << 14;
    /// For a composed operation: `out=` gives the `dtype` argument its default.
    OUT_GIVES_DTYPE = 1 << 11;
    /// Also has the form `name_`, which copies the result into the first argument.
    COPIES_BACK = 1 << 3;
    /// Its `name_` form is no function of the top-level module, since PyTorch has none.
    NO_IN_PLACE_FUNCTION = 1 << 28;
    /// Likewise, its `name_` form is no method. A stored graph may still name it.
    NO_IN_PLACE_METHOD = 1 << 29;
    /// Makes a tensor from nothing, and takes `requires_grad=`, `layout=` and `pin_memory=`.
    FACTORY = 1 << 4;
    /// Takes sparse tensors.
    SPARSE = 1 << 5;
    /// An element-wise function of its first argument that takes 0 to 0, and so runs on a sparse tensor's values.
    KEEPS_ZERO = 1 << 30;
    /// Its tensors may be on different devices.
    ANY_DEVICE = 1 << 15;
    /// Its arguments are data, whose `__torch_function__` is not asked.
    READS_DATA = 1 << 13;
    /// Under autocast, runs in the 16-bit type.
    CAST_DOWN = 1 << 7;
    /// Under autocast, runs in float32.
    CAST_UP = 1 << 8;
    /// For a composed operation: autocast is off for its parts.
    CAST_NONE = 1 << 12;
    /// Its floating-point results take no gradient.
    NO_DERIVATIVE = 1 << 9;

    /// Its results are views of the first argument, if strides allow.
    VIEW = 1 << 6;
    /// Unless it has to copy, its result is the first argument, or has that one's memory and layout.
    PASSES_THROUGH = 1 << 16;
    /// It writes to the first argument, and returns that.
    IN_PLACE = 1 << 17;
    /// With `IN_PLACE`: it changes the sizes or strides, not the elements.
    CHANGES_LAYOUT = 1 << 18;
    /// It always draws random numbers.
    RANDOM = 1 << 19;
    /// Its answer is about dtypes or layout, and depends on no element.
    QUERY = 1 << 20;
    /// The number of a result's dimensions depends on the input's sizes.
    RANK_FROM_SIZES = 1 << 21;
    /// The number of its results depends on the input's sizes.
    COUNT_FROM_SIZES = 1 << 22;
    /// Its values, or whether it succeeds, depend on the first argument's strides or offset in a way that `reshape` cannot mend.
    READS_LAYOUT = 1 << 23;
}

/// Any of the rules for autocast.
pub const AUTOCAST: u32 = CAST_DOWN | CAST_UP | CAST_NONE;

/// The flag with this name.
pub fn by_name(name: &str) -> Option<u32> {
    NAMED.iter().find(|(own, _)| *own == name).map(|(_, flag)| *flag)
}
