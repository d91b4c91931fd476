// Text, settings and files.

#include "sim.h"

std::string format(const char* pattern, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, pattern);
    vsnprintf(text, sizeof text, pattern, arguments);
    va_end(arguments);
    return text;
}

long setting(const char* name, long otherwise) {
    const char* text = getenv(name);
    return text && *text ? atol(text) : otherwise;
}

u64 checksum(const char* data, size_t bytes) {
    u64 hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < bytes; i++) hash = (hash ^ u8(data[i])) * 0x100000001b3;
    return hash;
}

std::string read_file(const std::string& path) {
    std::string text;
    if (FILE* in = fopen(path.c_str(), "re")) {
        char buffer[1 << 14];
        while (size_t bytes = fread(buffer, 1, sizeof buffer, in)) text.append(buffer, bytes);
        fclose(in);
    }
    return text;
}

bool write_file(const std::string& path, const std::string& bytes) {
    FILE* out = fopen(path.c_str(), "we");
    if (!out) return false;
    bool written = fwrite(bytes.data(), 1, bytes.size(), out) == bytes.size();
    return fclose(out) == 0 && written;
}
