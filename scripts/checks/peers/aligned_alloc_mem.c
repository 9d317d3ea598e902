/* Preloaded into IMB, this starts each of its buffers on a page, as collbench's do. It changes nothing else. */
#include <stddef.h>
#include <stdlib.h>

/* The types are those of MPICH's binary interface. */
int MPI_Alloc_mem(ptrdiff_t bytes, int info, void **start) {
  (void)info;
  return posix_memalign(start, 4096, bytes);
}

int MPI_Free_mem(void *start) {
  free(start);
  return 0;
}
