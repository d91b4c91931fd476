//! NVRTC: from a kernel file's text to an image that the driver can load. It needs no GPU.

use crate::Source;
use crate::families::HEADERS;
use crate::foreign::string;
use cudarc::nvrtc::sys::nvrtcProgram;
use rushlight_base::Result;
use std::ffi::{CString, c_char};
use std::ptr::null_mut;

/// What to compile for: 75 is compute capability 7.5.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// Machine code.
    Cubin(u32),
    /// For a device newer than NVRTC. The driver finishes the work.
    Ptx(u32),
}

impl Target {
    pub fn for_device((major, minor): (u32, u32)) -> Result<Target> {
        let (wanted, mut count) = (major * 10 + minor, 0);
        // SAFETY: the second call stores as many integers as the first one said.
        let known = unsafe {
            call!(nvrtc::nvrtcGetNumSupportedArchs(&mut count))?;
            let mut known = vec![0; count as usize];
            call!(nvrtc::nvrtcGetSupportedArchs(known.as_mut_ptr()))?;
            known
        };
        match known.into_iter().map(|arch| arch as u32).filter(|&arch| arch <= wanted).max() {
            Some(arch) if arch == wanted => Ok(Target::Cubin(arch)),
            Some(arch) => Ok(Target::Ptx(arch)),
            None => bail!(Runtime, "this GPU has compute capability {major}.{minor}, and CUDA 13 needs 7.5 or later"),
        }
    }

    pub(crate) fn options(self) -> [String; 2] {
        let architecture = match self {
            Target::Cubin(arch) => format!("--gpu-architecture=sm_{arch}"),
            Target::Ptx(arch) => format!("--gpu-architecture=compute_{arch}"),
        };
        ["--std=c++17".into(), architecture]
    }
}

pub struct Compiled {
    pub image: Vec<u8>,
    /// The linker's name of each instance.
    pub names: Vec<String>,
    /// The compiler's warnings.
    pub log: String,
}

pub fn version() -> Result<(i32, i32)> {
    let (mut major, mut minor) = (0, 0);
    // SAFETY: it only stores two integers.
    unsafe { call!(nvrtc::nvrtcVersion(&mut major, &mut minor)) }?;
    Ok((major, minor))
}

/// The headers that `source` includes, directly or not.
pub fn headers_of(source: Source) -> Vec<Source> {
    let (mut found, mut unread): (Vec<Source>, _) = (Vec::new(), vec![source]);
    while let Some(file) = unread.pop() {
        for header in HEADERS {
            let included = file.text.contains(&format!("#include \"{}\"", header.name));
            if included && found.iter().all(|other| other.name != header.name) {
                found.push(*header);
                unread.push(*header);
            }
        }
    }
    found
}

struct Program(nvrtcProgram);

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is live, and not used again.
        let _ = unsafe { call!(nvrtc::nvrtcDestroyProgram(&mut self.0)) };
    }
}

/// Strings for C, and the array of their addresses.
fn for_c<'a>(texts: impl IntoIterator<Item = &'a str>) -> (Vec<CString>, Vec<*const c_char>) {
    let owned: Vec<_> = texts.into_iter().map(|text| CString::new(text).expect("source has no zero byte")).collect();
    let addresses = owned.iter().map(|text| text.as_ptr()).collect();
    (owned, addresses)
}

/// Compiles the named instances, such as `unary<float, Exp>`, of the templates in one file.
pub fn compile(source: Source, instances: &[String], target: Target, more_options: &[&str]) -> Result<Compiled> {
    let headers = headers_of(source);
    let (_file, file) = for_c([source.text, source.name]);
    let (_texts, texts) = for_c(headers.iter().map(|header| header.text));
    let (_names, names) = for_c(headers.iter().map(|header| header.name));
    let (_expressions, expressions) = for_c(instances.iter().map(String::as_str));
    let (_options, options) = for_c(target.options().iter().map(String::as_str).chain(more_options.iter().copied()));
    // SAFETY: every string and array outlives the program, and each buffer has the size that NVRTC asked for.
    unsafe {
        let (mut raw, count, mut size) = (null_mut(), headers.len() as i32, 0);
        call!(nvrtc::nvrtcCreateProgram(&mut raw, file[0], file[1], count, texts.as_ptr(), names.as_ptr()))?;
        let program = Program(raw);
        for &expression in &expressions {
            call!(nvrtc::nvrtcAddNameExpression(program.0, expression))?;
        }
        let outcome = call!(nvrtc::nvrtcCompileProgram(program.0, options.len() as i32, options.as_ptr()));
        call!(nvrtc::nvrtcGetProgramLogSize(program.0, &mut size))?;
        let mut log = vec![0; size + 1];
        call!(nvrtc::nvrtcGetProgramLog(program.0, log.as_mut_ptr()))?;
        let log = string(log.as_ptr());
        outcome.map_err(|error| error!(Runtime, "compiling {} for {target:?}: {error}\n{log}", source.name))?;

        let mut image: Vec<u8>;
        if let Target::Cubin(_) = target {
            call!(nvrtc::nvrtcGetCUBINSize(program.0, &mut size))?;
            image = vec![0; size];
            call!(nvrtc::nvrtcGetCUBIN(program.0, image.as_mut_ptr().cast()))?;
        } else {
            call!(nvrtc::nvrtcGetPTXSize(program.0, &mut size))?;
            image = vec![0; size];
            call!(nvrtc::nvrtcGetPTX(program.0, image.as_mut_ptr().cast()))?;
        }
        let lowered = |&expression: &*const c_char| {
            let mut name = std::ptr::null();
            call!(nvrtc::nvrtcGetLoweredName(program.0, expression, &mut name)).map(|()| string(name))
        };
        Ok(Compiled { image, names: expressions.iter().map(lowered).collect::<Result<_>>()?, log })
    }
}
