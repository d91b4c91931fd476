//! Choosing the instruction set.

use rushlight_base::{Result, error};
use std::cell::Cell;
use std::sync::LazyLock;

/// An instruction set that kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
    Scalar,
}

impl Level {
    /// The levels that this processor has, the widest first.
    pub fn supported() -> Vec<Level> {
        let mut levels = Vec::new();
        #[cfg(target_arch = "x86_64")]
        if super::avx2::detected() {
            levels.extend(super::avx512::detected().then_some(Level::Avx512));
            levels.push(Level::Avx2);
        }
        #[cfg(target_arch = "aarch64")]
        levels.push(Level::Neon);
        levels.push(Level::Scalar);
        levels
    }

    pub fn name(self) -> &'static str {
        match self {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => "avx512",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => "avx2",
            #[cfg(target_arch = "aarch64")]
            Level::Neon => "neon",
            Level::Scalar => "scalar",
        }
    }
}

/// The level that a value of `RUSHLIGHT_SIMD` asks for, or why it cannot be had.
fn choose(wanted: &str) -> Result<Level, String> {
    let levels = Level::supported();
    levels.iter().copied().find(|level| wanted.is_empty() || wanted.eq_ignore_ascii_case(level.name())).ok_or_else(
        || {
            let names: Vec<_> = levels.iter().map(|level| level.name()).collect();
            format!("RUSHLIGHT_SIMD is {wanted:?}, but this processor offers only {}", names.join(", "))
        },
    )
}

static CHOSEN: LazyLock<Result<Level, String>> =
    LazyLock::new(|| choose(std::env::var_os("RUSHLIGHT_SIMD").unwrap_or_default().to_string_lossy().trim()));

thread_local! {
    static FORCED: Cell<Option<Level>> = const { Cell::new(None) };
}

/// The level that kernels run at. It is always one that the processor has.
#[inline]
pub fn level() -> Level {
    FORCED.get().unwrap_or_else(|| *CHOSEN.as_ref().unwrap_or(&Level::Scalar))
}

/// Fails if `RUSHLIGHT_SIMD` names no level of this processor.
#[inline]
pub fn check_level() -> Result<()> {
    CHOSEN.as_ref().map(drop).map_err(|reason| error!(Value, "{reason}"))
}

/// The name of the instruction set in use: `avx512`, `avx2`, `neon` or `scalar`.
pub fn simd_level() -> Result<&'static str> {
    check_level().map(|()| level().name())
}

/// Runs `work`, and the parallel tasks that it starts, at `level`.
///
/// # Safety
/// The processor has that level.
pub unsafe fn with_level<R>(level: Level, work: impl FnOnce() -> R) -> R {
    struct Restore(Option<Level>);
    impl Drop for Restore {
        fn drop(&mut self) {
            FORCED.set(self.0);
        }
    }
    let _restore = Restore(FORCED.replace(Some(level)));
    work()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_supported_level_can_be_chosen() {
        assert_eq!(choose(""), Ok(Level::supported()[0]));
        assert_eq!(choose("Scalar"), Ok(Level::Scalar));
        let foreign = if cfg!(target_arch = "aarch64") { "avx2" } else { "neon" };
        for name in [foreign, "sse9"] {
            assert!(choose(name).is_err_and(|reason| reason.contains(name) && reason.contains("scalar")));
        }
    }
}
