/* The wheel's `rushlight-model`. All its code is in the library beside it, which is linked only after this. */

#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>

int main(int count, char **arguments) {
    void *library = dlopen("$ORIGIN/librushlight_runtime.so", RTLD_NOW);
    if (!library) library = dlopen("librushlight_runtime.so", RTLD_NOW);
    int (*run)(int, char **) = library ? (int (*)(int, char **))dlsym(library, "rushlight_model_main") : NULL;
    if (!run) {
        fprintf(stderr, "rushlight-model: keep it beside the library from `rushlight runtime`: %s\n", dlerror());
        return 2;
    }
    signal(SIGPIPE, SIG_IGN); /* a reader that leaves is no failure */
    return run(count, arguments);
}
