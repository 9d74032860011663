/* Sends from large blocks that are freed and allocated again, as registration caches must survive. */

#include <malloc.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SIZE = 1 << 20, ROUNDS = 6 };

int main(int argc, char **argv)
{
    int rank, wrong = 0;
    mallopt(M_MMAP_THRESHOLD, SIZE / 2);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int round = 1; round <= ROUNDS; round++) {
        char *block = memset(malloc(SIZE), rank ? 0 : round, SIZE);
        MPI_Bcast(block, SIZE, MPI_BYTE, 0, MPI_COMM_WORLD);
        wrong |= block[0] != round || block[SIZE - 1] != round;
        free(block);
    }
    MPI_Finalize();
    puts(wrong ? "old bytes" : "new bytes");
    return wrong;
}
