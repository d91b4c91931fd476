// NVRTC: compiles the same text with g++, after the prelude.

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include "sim.h"

namespace nvrtc {

enum Status {
    SUCCESS,
    INVALID_INPUT = 3,
    INVALID_PROGRAM,
    INVALID_OPTION,
    COMPILATION,
    NAME_AFTER_COMPILATION = 8,
    NOT_COMPILED,
    NAME_NOT_VALID,
    INTERNAL
};
constexpr int ARCHITECTURES[] = {75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121};

const char* const COMPILER[] = {
    "g++",
    "-c",
    "-pipe",
    "-x",
    "c++",
    "-std=c++17",
    "-nostdinc",
    "-DRUSHLIGHT_SIM",
    "-O1",
    "-w",
    "-fmax-errors=5",
    // What module.cpp can link.
    "-fPIC",
    "-fno-plt",
    "-fvisibility=hidden",
    "-ffunction-sections",
    "-fdata-sections",
    "-fno-exceptions",
    "-fno-rtti",
    "-fno-threadsafe-statics",
    "-fno-asynchronous-unwind-tables",
    "-fno-stack-protector",
    "-fcf-protection=none",
    // Another thread may change a shared variable during any barrier.
    "-fno-ipa-reference",
    "-fno-ipa-reference-addressable",
    "-fno-strict-aliasing",
    "-fno-math-errno",
    "-fwrapv",
    "-march=native",
    // The checks that threads.cpp answers.
    "-fsanitize=thread,alignment,integer-divide-by-zero",
    "-fno-sanitize-recover=all",
    "--param=tsan-instrument-func-entry-exit=0",
};

struct File {
    std::string name, text;
};

struct Program {
    // The source, then its headers.
    std::vector<File> files;
    std::vector<std::string> expressions;
    std::deque<std::string> lowered_names;
    std::string log, image;
    bool is_ptx = false;
};

// A temporary folder, removed with the files that it has named.
struct Folder {
    std::string path;
    std::vector<std::string> files;
    explicit Folder(const std::string& parent) : path(parent + "/compiling-XXXXXX") {
        REQUIRE(mkdtemp(path.data()), INTERNAL, "cannot make %s", path.c_str());
    }
    ~Folder() {
        for (auto& file : files) unlink(file.c_str());
        rmdir(path.c_str());
    }
    std::string file(const std::string& name) { return files.emplace_back(path + "/" + name); }
};

// It lies beside this library.
std::string prelude_path() {
    Dl_info library;
    dladdr((void*)prelude_path, &library);
    std::string path = library.dli_fname;
    return path.substr(0, path.rfind('/')) + "/prelude.h";
}

// Runs the command in the folder, with its messages in the file `log`.
bool run_in(const Folder& folder, std::vector<std::string> command) {
    std::vector<char*> arguments;
    for (auto& argument : command) arguments.push_back(argument.data());
    arguments.push_back(nullptr);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addchdir_np(&actions, folder.path.c_str());
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "log", O_WRONLY | O_CREAT, 0600);
    pid_t child;
    int error = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    REQUIRE(error == 0, INTERNAL, "cannot run g++: %s", strerror(error));
    int status = -1;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    return status == 0;
}

// The object file, from the cache that `run` names if it is there.
std::string build_object(const std::vector<File>& files, std::vector<std::string> command, std::string& log) {
    std::string cache = getenv("RUSHLIGHT_SIM_CACHE") ?: "", inputs;
    REQUIRE(!cache.empty(), INTERNAL, "RUSHLIGHT_SIM_CACHE is not set: use rust/cuda-sim/run");
    for (auto& argument : command) inputs += argument + '\0';
    for (auto& file : files) inputs += file.name + '\0' + file.text + '\0';
    std::string cached =
        cache + format("/%016lx%016zx.o", checksum(inputs.data(), inputs.size()), std::hash<std::string>()(inputs));
    if (std::string object = read_file(cached); !object.empty()) return object;

    Folder folder(cache);
    for (auto& file : files)
        REQUIRE(write_file(folder.file(file.name), file.text), INTERNAL, "cannot write %s", file.name.c_str());
    command.insert(command.end(), {"-I.", "-include", prelude_path(), files[0].name, "-o", "object"});
    bool succeeded = run_in(folder, command);
    log = read_file(folder.file("log"));
    std::string made = folder.file("object"), object = read_file(made);
    if (!succeeded) throw Refusal{COMPILATION, ""};
    rename(made.c_str(), cached.c_str());
    return object;
}

void compile(Program& program, const std::vector<std::string>& options) {
    std::vector<std::string> command(std::begin(COMPILER), std::end(COMPILER));
    int architecture = ARCHITECTURES[0];
    program.is_ptx = true;
    for (const std::string& option : options) {
        auto is_any = [&](std::initializer_list<const char*> starts) {
            return std::any_of(starts.begin(), starts.end(),
                               [&](const char* start) { return option.starts_with(start); });
        };
        if (is_any({"--gpu-architecture=", "-arch="})) {
            architecture = atoi(option.c_str() + option.find('_') + 1);
            program.is_ptx = option.find("=sm_") == option.npos;
            REQUIRE(std::count(std::begin(ARCHITECTURES), std::end(ARCHITECTURES), architecture), INVALID_OPTION,
                    "invalid value in %s", option.c_str());
        } else if (is_any({"-D"})) {
            command.push_back(option);
        } else {
            REQUIRE(is_any({"--std=c++17", "-std=c++17", "--fmad=", "-default-device",
                            "--device-as-default-execution-space", "-lineinfo", "--generate-line-info", "--minimal",
                            "-minimal", "--no-cache", "--extra-device-vectorization", "--restrict"}),
                    INVALID_OPTION, "the option %s is not simulated", option.c_str());
        }
    }

    command.push_back(format("-D__CUDA_ARCH__=%d0", architecture));
    std::vector<File> files = program.files;
    for (size_t i = 0; i < program.expressions.size(); i++) {
        program.lowered_names.push_back(format("sim_kernel_%zu", i));
        files[0].text += "\nSIM_ENTRY(" + program.lowered_names.back() + ", " + program.expressions[i] + ")";
    }
    std::string object = build_object(files, command, program.log);
    ImageHeader header{{}, object.size(), checksum(object.data(), object.size()), architecture, program.is_ptx};
    memcpy(header.magic, IMAGE_MAGIC, sizeof IMAGE_MAGIC);
    program.image = std::string((char*)&header, sizeof header) + object + '\0';
    __atomic_fetch_add(&counters.compilations, 1, __ATOMIC_RELAXED);
}

int give_size(const Program* program, size_t* size, size_t (*measure)(const Program&)) {
    if (!program) return INVALID_PROGRAM;
    *size = measure(*program);
    return SUCCESS;
}

EXPORT int nvrtcVersion(int* major, int* minor) { return *major = 13, *minor = 0, SUCCESS; }
EXPORT int nvrtcGetNumSupportedArchs(int* count) { return *count = std::size(ARCHITECTURES), SUCCESS; }
EXPORT int nvrtcGetSupportedArchs(int* out) { return memcpy(out, ARCHITECTURES, sizeof ARCHITECTURES), SUCCESS; }

EXPORT const char* nvrtcGetErrorString(int status) {
    switch (status) {
        case SUCCESS: return "NVRTC_SUCCESS";
        case INVALID_INPUT: return "NVRTC_ERROR_INVALID_INPUT";
        case INVALID_PROGRAM: return "NVRTC_ERROR_INVALID_PROGRAM";
        case INVALID_OPTION: return "NVRTC_ERROR_INVALID_OPTION";
        case COMPILATION: return "NVRTC_ERROR_COMPILATION";
        case NAME_AFTER_COMPILATION: return "NVRTC_ERROR_NO_NAME_EXPRESSIONS_AFTER_COMPILATION";
        case NOT_COMPILED: return "NVRTC_ERROR_NO_LOWERED_NAMES_BEFORE_COMPILATION";
        case NAME_NOT_VALID: return "NVRTC_ERROR_NAME_EXPRESSION_NOT_VALID";
        default: return "NVRTC_ERROR_INTERNAL_ERROR";
    }
}

EXPORT int nvrtcCreateProgram(Program** out, const char* source, const char* name, int count, const char** headers,
                              const char** names) {
    if (!out || !source || count < 0 || (count && !(headers && names))) return INVALID_INPUT;
    auto last_part = [](const char* path) { return strrchr(path, '/') ? strrchr(path, '/') + 1 : path; };
    *out = new Program;
    (*out)->files.push_back({name && *name ? last_part(name) : "default_program", source});
    for (int i = 0; i < count; i++) (*out)->files.push_back({last_part(names[i]), headers[i]});
    return SUCCESS;
}

EXPORT int nvrtcDestroyProgram(Program** program) {
    if (!program || !*program) return INVALID_PROGRAM;
    delete std::exchange(*program, nullptr);
    return SUCCESS;
}

EXPORT int nvrtcAddNameExpression(Program* program, const char* expression) {
    if (!program) return INVALID_PROGRAM;
    if (!program->image.empty()) return NAME_AFTER_COMPILATION;
    program->expressions.push_back(expression);
    return SUCCESS;
}

EXPORT int nvrtcCompileProgram(Program* program, int count, const char** options) {
    if (!program) return INVALID_PROGRAM;
    try {
        compile(*program, {options, options + count});
        return SUCCESS;
    } catch (const Refusal& refusal) {
        program->log += refusal.reason;
        return refusal.status;
    }
}

EXPORT int nvrtcGetLoweredName(Program* program, const char* expression, const char** name) {
    if (!program) return INVALID_PROGRAM;
    if (program->image.empty()) return NOT_COMPILED;
    size_t index =
        std::find(program->expressions.begin(), program->expressions.end(), expression) - program->expressions.begin();
    if (index == program->expressions.size()) return NAME_NOT_VALID;
    *name = program->lowered_names[index].c_str();
    return SUCCESS;
}

EXPORT int nvrtcGetProgramLogSize(Program* program, size_t* size) {
    return give_size(program, size, [](const Program& p) { return p.log.size() + 1; });
}
EXPORT int nvrtcGetProgramLog(Program* program, char* log) {
    return program ? (strcpy(log, program->log.c_str()), SUCCESS) : INVALID_PROGRAM;
}

// A virtual architecture has no binary.
EXPORT int nvrtcGetCUBINSize(Program* program, size_t* size) {
    return give_size(program, size, [](const Program& p) { return p.is_ptx ? 0 : p.image.size(); });
}
EXPORT int nvrtcGetPTXSize(Program* program, size_t* size) {
    return give_size(program, size, [](const Program& p) { return p.image.size(); });
}
EXPORT int nvrtcGetPTX(Program* program, char* out) {
    return program ? (program->image.copy(out, program->image.size()), SUCCESS) : INVALID_PROGRAM;
}
EXPORT int nvrtcGetCUBIN(Program* program, char* out) {
    return program && program->is_ptx ? SUCCESS : nvrtcGetPTX(program, out);
}

}  // namespace nvrtc
