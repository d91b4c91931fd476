// Loads compiled kernels, and checks launches.
//
// An image holds an object file. Linking it here costs microseconds, where a linker would take as long as the compiler,
// and lets each shared variable lie apart from the others.

#include <elf.h>

#include <ctime>

#include "sim.h"

namespace {

constexpr size_t SHARED_GAP = 64, DYNAMIC_SHARED_ROOM = 228 << 10;
constexpr int MAX_DYNAMIC_SHARED_ATTRIBUTE = 8, CARVEOUT_ATTRIBUTE = 9;

auto& modules = *new std::map<void*, std::unique_ptr<Module>>;
auto& functions = *new std::map<void*, Function*>;

// Each symbol gets one: a jump through the address that follows it, which also serves as its entry in the offset table.
struct Stub {
    u8 jump[8] = {0xff, 0x25, 2, 0, 0, 0};
    char* target = nullptr;
};

size_t align_up(size_t offset, size_t alignment) {
    return alignment ? (offset + alignment - 1) / alignment * alignment : offset;
}

void relocate(const Elf64_Rela& relocation, char* section, Stub& stub, bool is_defined) {
    char* place = section + relocation.r_offset;
    auto relative = [&](const void* to) { *(int32_t*)place = (const char*)to + relocation.r_addend - place; };
    switch (ELF64_R_TYPE(relocation.r_info)) {
        case R_X86_64_64: *(char**)place = stub.target + relocation.r_addend; return;
        case R_X86_64_PC32:
        case R_X86_64_PLT32: return relative(is_defined ? (void*)stub.target : &stub);
        case R_X86_64_GOTPCREL:
        case R_X86_64_GOTPCRELX:
        case R_X86_64_REX_GOTPCRELX: return relative(&stub.target);
    }
    throw Refusal{INVALID_IMAGE, format("relocation %d is not simulated", int(ELF64_R_TYPE(relocation.r_info)))};
}

void link_object(Module& module, const char* object) {
    auto& header = *(const Elf64_Ehdr*)object;
    auto* sections = (const Elf64_Shdr*)(object + header.e_shoff);
    auto& table =
        *std::find_if(sections, sections + header.e_shnum, [](auto& section) { return section.sh_type == SHT_SYMTAB; });
    auto* symbols = (const Elf64_Sym*)(object + table.sh_offset);
    const char* names = object + sections[table.sh_link].sh_offset;
    size_t symbol_count = table.sh_size / sizeof(Elf64_Sym);

    std::vector<size_t> offsets(header.e_shnum);
    size_t end = symbol_count * sizeof(Stub);
    auto place = [&](size_t i) {
        offsets[i] = align_up(end, sections[i].sh_addralign), end = offsets[i] + sections[i].sh_size;
    };
    for (size_t i = 0; i < header.e_shnum; i++)
        if (sections[i].sh_flags & SHF_ALLOC && sections[i].sh_type != SHT_NOBITS) place(i);
    // Writes near code would stall the processor, so shared memory starts a page.
    size_t shared_start = end = align_up(end, PAGE);
    for (size_t i = 0; i < header.e_shnum; i++) {
        if (sections[i].sh_type != SHT_NOBITS || sections[i].sh_size == 0) continue;
        end += SHARED_GAP;
        place(i);
        module.is_shared_variable.resize(offsets[i] - shared_start, false);
        module.is_shared_variable.resize(end - shared_start, true);
        module.static_shared_bytes += sections[i].sh_size;
    }
    // Dynamic shared memory is aligned to 16 bytes, and no more.
    end = align_up(end + SHARED_GAP, 32) + 16;
    module.is_shared_variable.resize(end - shared_start, false);
    module.mapping_bytes = end + DYNAMIC_SHARED_ROOM;
    char* base = module.mapping = (char*)reserve(module.mapping_bytes, PROT_READ | PROT_WRITE);
    module.shared = base + shared_start;
    for (size_t i = 0; i < header.e_shnum; i++)
        if (offsets[i] && sections[i].sh_type != SHT_NOBITS)
            memcpy(base + offsets[i], object + sections[i].sh_offset, sections[i].sh_size);

    Stub* stubs = new (base) Stub[symbol_count];
    for (size_t i = 1; i < symbol_count; i++) {
        std::string name = names + symbols[i].st_name;
        if (symbols[i].st_shndx != SHN_UNDEF) {
            if (symbols[i].st_shndx < header.e_shnum)
                stubs[i].target = base + offsets[symbols[i].st_shndx] + symbols[i].st_value;
        } else if (name != "_GLOBAL_OFFSET_TABLE_") {
            stubs[i].target = (char*)runtime_symbol(name);
            REQUIRE(stubs[i].target, INVALID_IMAGE, "the kernel uses %s, which is not defined", name.c_str());
            module.has_barriers |= name == "sim_barrier" || name == "sim_collective";
        }
    }
    for (auto* section = sections; section < sections + header.e_shnum; section++) {
        if (section->sh_type != SHT_RELA || !offsets[section->sh_info]) continue;
        auto* relocations = (const Elf64_Rela*)(object + section->sh_offset);
        for (size_t i = 0; i < section->sh_size / sizeof(Elf64_Rela); i++) {
            size_t symbol = ELF64_R_SYM(relocations[i].r_info);
            relocate(relocations[i], base + offsets[section->sh_info], stubs[symbol],
                     symbols[symbol].st_shndx != SHN_UNDEF);
        }
    }
    mprotect(base, shared_start, PROT_READ | PROT_EXEC);

    for (size_t i = 1; i < symbol_count; i++) {
        std::string name = names + symbols[i].st_name;
        if (!name.starts_with("sim_kernel_")) continue;
        Function& function = module.functions[name] = {&module, (const Entry*)stubs[i].target};
        // Each function starts its own section, after as many bytes of padding as `__launch_bounds__` allows threads.
        for (size_t j = 1; j < symbol_count; j++)
            if (stubs[j].target == function.entry->kernel && symbols[j].st_value)
                function.max_threads = symbols[j].st_value;
    }
}

// Which variables are whose is not known in a module of several kernels.
size_t static_shared(const Function& function) {
    return function.module->functions.size() == 1 ? function.module->static_shared_bytes : 0;
}

Module& module_of(void* handle) {
    auto found = modules.find(handle);
    REQUIRE(found != modules.end(), INVALID_HANDLE, "no such module");
    return *found->second;
}

Function& function_of(void* handle) {
    auto found = functions.find(handle);
    REQUIRE(found != functions.end(), INVALID_HANDLE, "no such function");
    return *found->second;
}

std::vector<char> gather_parameters(const Entry& entry, void** separate, void** extra) {
    size_t expected = entry.offsets[entry.count];
    std::vector<char> packed(expected);
    REQUIRE(!(separate && extra), INVALID_VALUE, "%s: parameters are given in both ways", entry.name);
    if (separate) {
        for (size_t i = 0; i < entry.count; i++) memcpy(&packed[entry.offsets[i]], separate[i], entry.sizes[i]);
        return packed;
    }
    const char* buffer = nullptr;
    size_t given = 0;
    for (; extra && extra[0]; extra += 2) {
        REQUIRE(uintptr_t(extra[0]) <= 2, INVALID_VALUE, "%s: unknown key in `extra`", entry.name);
        if (uintptr_t(extra[0]) == 1)
            buffer = (const char*)extra[1];
        else
            given = *(size_t*)extra[1];
    }
    REQUIRE(given == expected && (buffer || !given), given > expected ? LAUNCH_OUT_OF_RESOURCES : INVALID_VALUE,
            "%s takes %zu bytes of parameters, and was given %zu", entry.name, expected, given);
    std::copy_n(buffer, given, packed.data());
    return packed;
}

}  // namespace

EXPORT int cuModuleLoadData(void** handle, const char* image) {
    DRIVER({
        auto module = std::make_unique<Module>();
        module->device = &current_device();
        // The driver may do this. It would hide a missing wait at each kernel's first use, so it is not the default.
        if (hardware.loads_wait) driver_is_held = true, finish(*module->device), driver_is_held = false;
        REQUIRE(image && !strncmp(image, IMAGE_MAGIC, sizeof IMAGE_MAGIC), INVALID_IMAGE,
                "the simulator's NVRTC did not make this image");
        ImageHeader header;
        memcpy(&header, image, sizeof header);
        std::string object(image + sizeof header, header.bytes);
        REQUIRE(checksum(object.data(), object.size()) == header.checksum, INVALID_IMAGE, "the image is damaged");
        REQUIRE(header.architecture <= hardware.capability &&
                    (header.is_ptx || header.architecture / 10 == hardware.capability / 10),
                NO_BINARY_FOR_GPU, "the image is for sm_%d, and the device is sm_%d", header.architecture,
                hardware.capability);
        link_object(*module, object.data());
        for (auto& [name, function] : module->functions) {
            const Entry& entry = *function.entry;
            REQUIRE(static_shared(function) <= DEFAULT_SHARED_LIMIT, INVALID_IMAGE,
                    "%s has over 48 KiB of static shared memory", entry.name);
            REQUIRE(entry.offsets[entry.count] <= MAX_PARAMETER_BYTES, INVALID_IMAGE,
                    "%s has over 4096 bytes of parameters", entry.name);
            function.max_dynamic_shared = DEFAULT_SHARED_LIMIT - static_shared(function);
        }
        *handle = module.get();
        modules[*handle] = std::move(module);
    });
}

EXPORT int cuModuleUnload(void* handle) {
    DRIVER({
        finish(*module_of(handle).device);
        for (auto& [name, function] : module_of(handle).functions) functions.erase(&function);
        modules.erase(handle);
    });
}

EXPORT int cuModuleGetFunction(void** handle, void* module, const char* name) {
    DRIVER({
        auto found = module_of(module).functions.find(name);
        REQUIRE(found != module_of(module).functions.end(), NOT_FOUND, "%s is not a name from nvrtcGetLoweredName",
                name);
        *handle = functions[&found->second] = &found->second;
    });
}

EXPORT int cuFuncSetAttribute(void* handle, int which, int value) {
    DRIVER({
        Function& function = function_of(handle);
        if (which == CARVEOUT_ATTRIBUTE) return;
        REQUIRE(which == MAX_DYNAMIC_SHARED_ATTRIBUTE, INVALID_VALUE, "attribute %d cannot be set", which);
        REQUIRE(value >= 0 && value + static_shared(function) <= hardware.shared_limit, INVALID_VALUE,
                "%s: %d bytes of dynamic shared memory are more than the device has", function.entry->name, value);
        function.max_dynamic_shared = value;
    });
}

EXPORT int cuLaunchKernel(void* handle, u32 grid_x, u32 grid_y, u32 grid_z, u32 block_x, u32 block_y, u32 block_z,
                          u32 dynamic_shared, void* stream_handle, void** separate, void** extra) {
    DRIVER({
        Function& function = function_of(handle);
        const char* name = function.entry->name;
        Device& device = current_device();
        Stream& stream = stream_of(stream_handle);
        REQUIRE(function.module->device == &device && &device_of(stream) == &device, INVALID_HANDLE,
                "%s is loaded on device %d, the stream is of device %d, and device %d is current", name,
                function.module->device->ordinal, device_of(stream).ordinal, device.ordinal);
        REQUIRE(grid_x && grid_y && grid_z && grid_x <= INT32_MAX && grid_y <= 65535 && grid_z <= 65535, INVALID_VALUE,
                "%s: a grid of (%u, %u, %u) blocks", name, grid_x, grid_y, grid_z);
        u64 threads = u64(block_x) * block_y * block_z;
        REQUIRE(threads && block_x <= MAX_THREADS && block_y <= MAX_THREADS && block_z <= 64 &&
                    threads <= function.max_threads,
                INVALID_VALUE, "%s: a block of (%u, %u, %u) threads, where %zu are allowed", name, block_x, block_y,
                block_z, function.max_threads);
        REQUIRE(dynamic_shared <= function.max_dynamic_shared, INVALID_VALUE,
                "%s: %u bytes of dynamic shared memory, where %zu are allowed", name, dynamic_shared,
                function.max_dynamic_shared);
        Launch launch{&function,
                      {grid_x, grid_y, grid_z},
                      {block_x, block_y, block_z},
                      dynamic_shared,
                      gather_parameters(*function.entry, separate, extra)};
        counters.launches++;
        enqueue(stream, [launch = std::move(launch)] {
            static const bool logged = setting("RUSHLIGHT_SIM_LOG", 0);
            clock_t start = logged ? clock() : 0;
            run_kernel(launch);
            if (logged)
                fprintf(stderr, "cuda-sim: %9.3f ms, (%u, %u, %u) blocks of (%u, %u, %u): %s\n",
                        (clock() - start) * 1e3 / CLOCKS_PER_SEC, launch.grid.x, launch.grid.y, launch.grid.z,
                        launch.block.x, launch.block.y, launch.block.z, launch.function->entry->name);
        });
    });
}
