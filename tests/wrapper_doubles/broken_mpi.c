/* A double of a broken MPI. It wraps a real one, and plants the fault that MPI_DOUBLE_FAULT names in MPI_Allreduce:
 *
 *   idle    calls 10 to 100 return success and do nothing
 *   spoil   every 50th call leaves one wrong element on the last rank
 *   lazy    rank 1's call ends only when rank 0 next calls MPI, which the standard allows
 *
 * With no fault it changes nothing. Load it through LD_PRELOAD, or link it with MPI and name it in COLLBENCH_MPI_LIB.
 */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

static int has_fault(const char *name) {
  const char *fault = getenv("MPI_DOUBLE_FAULT");
  return fault && strcmp(fault, name) == 0;
}

enum { RELEASE_TAG = 77 };
static int owes_release;

static void make_progress(void) {
  if (owes_release) PMPI_Send(NULL, 0, MPI_BYTE, 1, RELEASE_TAG, MPI_COMM_WORLD);
  owes_release = 0;
}

int MPI_Barrier(MPI_Comm comm) {
  make_progress();
  return PMPI_Barrier(comm);
}

int MPI_Iprobe(int source, int tag, MPI_Comm comm, int *found, MPI_Status *status) {
  make_progress();
  return PMPI_Iprobe(source, tag, comm, found, status);
}

int MPI_Allreduce(const void *input, void *output, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  static long calls;
  calls++;
  make_progress();
  if (has_fault("idle") && calls >= 10 && calls <= 100) return MPI_SUCCESS;

  int code = PMPI_Allreduce(input, output, count, type, op, comm);
  if (has_fault("lazy")) {
    int rank;
    PMPI_Comm_rank(comm, &rank);
    owes_release = rank == 0;
    if (rank == 1) PMPI_Recv(NULL, 0, MPI_BYTE, 0, RELEASE_TAG, comm, MPI_STATUS_IGNORE);
  }
  if (has_fault("spoil") && calls % 50 == 0 && count > 0) {
    int rank, ranks, size;
    PMPI_Comm_rank(comm, &rank);
    PMPI_Comm_size(comm, &ranks);
    PMPI_Type_size(type, &size);
    /* The element is neither the first, the middle nor the last, which a spot check would favour. */
    size_t element = (size_t)count * 3 / 7;
    if (rank == ranks - 1) ((unsigned char *)output)[(element + 1) * size - 1] ^= 0x10;
  }
  return code;
}
