/* A double of a profiler for UCC. It is not linked with UCC, and finds the real function when it is first called. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

int ucc_collective_post(void *request) {
  static int (*real)(void *);
  if (!real) {
    real = dlsym(RTLD_NEXT, "ucc_collective_post");
    fputs("the profiler saw a post\n", stderr);
  }
  return real(request);
}
