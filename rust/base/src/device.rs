use std::fmt;

/// Where a tensor's memory lives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// The host's memory.
    #[default]
    Cpu,
    /// The NVIDIA GPU with this index.
    Cuda(u16),
    /// Nowhere: its tensors have a shape, a dtype and strides, but no values.
    Meta,
}

/// What the devices of one kind have in common. Code asks this, and never infers one kind from the absence of another.
struct Kind {
    name: &'static str,
    holds_values: bool,
    is_host: bool,
    is_async: bool,
}

/// In the order of [`Device::KINDS`].
const TABLE: [Kind; Device::KINDS.len()] = [
    Kind { name: "cpu", holds_values: true, is_host: true, is_async: false },
    Kind { name: "cuda", holds_values: true, is_host: false, is_async: true },
    Kind { name: "meta", holds_values: false, is_host: false, is_async: false },
];

impl Device {
    /// The first device of each kind.
    #[doc(hidden)]
    pub const KINDS: [Device; 3] = [Device::Cpu, Device::Cuda(0), Device::Meta];

    /// The place of its kind in [`Device::KINDS`].
    #[doc(hidden)]
    #[inline]
    pub const fn kind(self) -> usize {
        match self {
            Device::Cpu => 0,
            Device::Cuda(_) => 1,
            Device::Meta => 2,
        }
    }

    /// The device of the kind with this name. `index` is called only for a kind that has one.
    #[doc(hidden)]
    #[inline]
    pub fn named(name: &str, index: impl FnOnce() -> u16) -> Option<Device> {
        Some(match Device::KINDS.into_iter().find(|device| device.name() == name)? {
            Device::Cuda(_) => Device::Cuda(index()),
            only @ (Device::Cpu | Device::Meta) => only,
        })
    }

    /// The name of its kind, such as `"cuda"`.
    #[inline]
    pub const fn name(self) -> &'static str {
        TABLE[self.kind()].name
    }

    /// Which one of its kind it is, if there can be several.
    #[inline]
    pub const fn index(self) -> Option<u16> {
        match self {
            Device::Cuda(index) => Some(index),
            Device::Cpu | Device::Meta => None,
        }
    }

    /// Whether its tensors have values.
    #[inline]
    pub const fn holds_values(self) -> bool {
        TABLE[self.kind()].holds_values
    }

    /// Whether the host can read and write its memory directly.
    #[inline]
    pub const fn is_host(self) -> bool {
        TABLE[self.kind()].is_host
    }

    /// Whether its work may finish after the call that asked for it, so that reading a value has to wait.
    #[inline]
    pub const fn is_async(self) -> bool {
        TABLE[self.kind()].is_async
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        self.index().map_or(Ok(()), |index| write!(f, ":{index}"))
    }
}
