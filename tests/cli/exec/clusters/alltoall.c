// Each rank sends every other a block of its own, and checks every word that it gets.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { WORDS = 1 << 15 };

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    long *out = calloc(size * WORDS, sizeof *out), *in = calloc(size * WORDS, sizeof *in);
    for (long word = 0; word < size * WORDS; word++) out[word] = word * size + rank;
    MPI_Alltoall(out, WORDS, MPI_LONG, in, WORDS, MPI_LONG, MPI_COMM_WORLD);
    for (long word = 0; word < size * WORDS; word++)
        if (in[word] != ((long)rank * WORDS + word % WORDS) * size + word / WORDS) MPI_Abort(MPI_COMM_WORLD, 1);
    if (rank == 0) printf("%d ranks agree\n", size);
    return MPI_Finalize();
}
