/* What the `mpi` crate lacks. */
#include <mpi.h>

void *collbench_mpi_in_place(void) { return MPI_IN_PLACE; }
long collbench_mpi_double_int(void) { return (long)MPI_DOUBLE_INT; }
long collbench_mpi_2int(void) { return (long)MPI_2INT; }
long collbench_mpi_minloc(void) { return (long)MPI_MINLOC; }
long collbench_mpi_maxloc(void) { return (long)MPI_MAXLOC; }
