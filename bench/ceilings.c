// What this machine's cores can do at best: multiply-adds of 16 bits and of 8 on registers, and
// memory reads. Prints the three, each per second and for all threads together.

#include <immintrin.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { SUMS = 12, STEPS = 20000000, BYTES = 1 << 30, ROUNDS = 5 };

static inline __attribute__((always_inline)) void multiply(int bits) {
    __m256i sums[SUMS] = {0}, factor = _mm256_set1_epi16(3);
    for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 12
        for (int at = 0; at < SUMS; at++) {
            // Keeps the compiler from seeing that the product never changes.
            __asm__ volatile("" : "+x"(factor));
            sums[at] = bits == 16 ? _mm256_add_epi32(sums[at], _mm256_madd_epi16(factor, factor))
                                  : _mm256_add_epi16(sums[at], _mm256_maddubs_epi16(factor, factor));
            __asm__ volatile("" : "+x"(sums[at]));
        }
    }
}

static double multiply_adds(int bits) {
    double started = omp_get_wtime();
#pragma omp parallel
    bits == 16 ? multiply(16) : multiply(8);
    return 256.0 / bits * SUMS * STEPS * omp_get_max_threads() / (omp_get_wtime() - started);
}

static double bytes_read(const long *memory) {
    long sum = 0;
    double started = omp_get_wtime();
#pragma omp parallel for reduction(^ : sum)
    for (size_t at = 0; at < BYTES / sizeof *memory; at++) sum ^= memory[at];
    __asm__ volatile("" : : "r"(sum));
    return BYTES / (omp_get_wtime() - started);
}

int main(void) {
    long *memory = malloc(BYTES);
    // As our weights are, in huge pages. The advice must start at a page.
    madvise((void *)((size_t)memory & ~4095ul), BYTES, MADV_HUGEPAGE);
    memset(memory, 1, BYTES);
    double best[3] = {0};
    for (int round = 0; round < ROUNDS; round++) {
        double rates[] = {multiply_adds(16), multiply_adds(8), bytes_read(memory)};
        for (int at = 0; at < 3; at++) {
            if (rates[at] > best[at]) best[at] = rates[at];
        }
    }
    printf("%.0f %.0f %.0f\n", best[0], best[1], best[2]);
}
