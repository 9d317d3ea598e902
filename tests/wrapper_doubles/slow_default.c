/* A double of a library with one fast algorithm, for `tune` to find. It wraps a real MPI, or with -DUCC a real UCC.
 *
 * Each measured call is delayed, unless one of the texts in SLOW_DOUBLE_UNLESS, which `|` separates, is in a variable
 * or in Open MPI's rules file. Then only a call of fewer elements than SLOW_DOUBLE_BELOW is, and for longer.
 * A rank dies in the first gather of integers, and makes the file SLOW_DOUBLE_DIES_ONCE so that no later one does. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int is_favourite(void) {
  static char text[1 << 16];
  const char *path = getenv("OMPI_MCA_coll_tuned_dynamic_rules_filename");
  FILE *rules = path ? fopen(path, "r") : NULL;
  if (rules) fread(text, 1, sizeof text - 1, rules), fclose(rules);
  for (char *wanted = strtok(strdup(getenv("SLOW_DOUBLE_UNLESS")), "|"); wanted; wanted = strtok(NULL, "|")) {
    if (strstr(text, wanted)) return 1;
    for (char **variable = environ; *variable; variable++) {
      if (strncmp(*variable, "SLOW_DOUBLE", 11) != 0 && strstr(*variable, wanted)) return 1;
    }
  }
  return 0;
}

static void delay(int count) {
  static int favourite = -1;
  const char *below = getenv("SLOW_DOUBLE_BELOW");
  if (favourite < 0) favourite = is_favourite();
  if (!favourite) usleep(30000);
  if (favourite && below && count < atoi(below)) usleep(90000);
}

#ifdef UCC
int ucc_collective_post(void *request) {
  delay(0);
  return ((int (*)(void *))dlsym(RTLD_NEXT, "ucc_collective_post"))(request);
}
#else
#include <mpi.h>

int MPI_Allreduce(const void *from, void *to, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  if (type == MPI_FLOAT) delay(count);
  return PMPI_Allreduce(from, to, count, type, op, comm);
}

int MPI_Bcast(void *buffer, int count, MPI_Datatype type, int root, MPI_Comm comm) {
  if (type == MPI_FLOAT) delay(count);
  return PMPI_Bcast(buffer, count, type, root, comm);
}

int MPI_Gather(const void *from, int sent, MPI_Datatype send_type, void *to, int received, MPI_Datatype receive_type,
               int root, MPI_Comm comm) {
  const char *marker = getenv("SLOW_DOUBLE_DIES_ONCE");
  if (marker && send_type == MPI_INT32_T && fopen(marker, "wx")) _exit(9);
  if (send_type == MPI_FLOAT || receive_type == MPI_FLOAT) delay(sent + received);
  return PMPI_Gather(from, sent, send_type, to, received, receive_type, root, comm);
}

int MPI_Sendrecv(const void *from, int sent, MPI_Datatype send_type, int target, int send_tag, void *to, int received,
                 MPI_Datatype receive_type, int source, int receive_tag, MPI_Comm comm, MPI_Status *status) {
  if (send_type == MPI_FLOAT) delay(sent);
  return PMPI_Sendrecv(from, sent, send_type, target, send_tag, to, received, receive_type, source, receive_tag, comm, status);
}
#endif
