fn main() -> std::process::ExitCode {
    rushlight_model::main("rushlight-model", std::env::args_os().skip(1).collect()).into()
}
