// Sums a mebibyte over all ranks, a few times, and checks every word.
#include <mpi.h>
#include <stdio.h>

enum { WORDS = 1 << 17, ROUNDS = 3 };

int main(int argc, char **argv) {
    static long own[WORDS], sums[WORDS];
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int round = 0; round < ROUNDS; round++) {
        for (long word = 0; word < WORDS; word++) own[word] = word * rank + round;
        MPI_Allreduce(own, sums, WORDS, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
        for (long word = 0; word < WORDS; word++)
            if (sums[word] != word * size * (size - 1) / 2 + round * size) MPI_Abort(MPI_COMM_WORLD, 1);
    }
    if (rank == 0) printf("%d ranks agree\n", size);
    return MPI_Finalize();
}
