// What this machine's cores can do at best: 16-bit multiply-adds on registers, and memory reads.
// Prints both, each per second and for all threads together.

#include <immintrin.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUMS = 12, STEPS = 20000000, BYTES = 1 << 30, ROUNDS = 5 };

static double multiply_adds(void) {
    double started = omp_get_wtime();
#pragma omp parallel
    {
        __m256i sums[SUMS] = {0}, factor = _mm256_set1_epi16(3);
        for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 12
            for (int at = 0; at < SUMS; at++) {
                // Keeps the compiler from seeing that the product never changes.
                __asm__ volatile("" : "+x"(factor));
                sums[at] = _mm256_add_epi32(sums[at], _mm256_madd_epi16(factor, factor));
                __asm__ volatile("" : "+x"(sums[at]));
            }
        }
    }
    return 16.0 * SUMS * STEPS * omp_get_max_threads() / (omp_get_wtime() - started);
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
    long *memory = memset(malloc(BYTES), 1, BYTES);
    double arithmetic = 0, reading = 0;
    for (int round = 0; round < ROUNDS; round++) {
        double rates[] = {multiply_adds(), bytes_read(memory)};
        if (rates[0] > arithmetic) arithmetic = rates[0];
        if (rates[1] > reading) reading = rates[1];
    }
    printf("%.0f %.0f\n", arithmetic, reading);
}
