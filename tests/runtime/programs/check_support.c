/* A program of its own that checks the pool and gemm against plain loops, for any compiler and target. */
#include "pool.c"

#include "gemm.c"

#include <stdio.h>
#include <stdlib.h>

/* Small whole numbers, so that every sum is exact in any order. Each array has a block of its exact size. */
#define DEFINE_CHECK(T)                                                                                     \
    static int check_##T(const so_runtime *runtime, i64 m, i64 n, i64 k, int layout)                        \
    {                                                                                                       \
        T *a = malloc(m * k * sizeof(T) + 1), *b = malloc(k * n * sizeof(T) + 1);                           \
        T *c = malloc(m * n * sizeof(T)), *d = malloc(n * sizeof(T));                                       \
        for (i64 i = 0; i < m * k; i++) a[i] = (T)(rand() % 7 - 3);                                         \
        for (i64 i = 0; i < k * n; i++) b[i] = (T)(rand() % 7 - 3);                                         \
        for (i64 i = 0; i < n; i++) d[i] = (T)(rand() % 7 - 3);                                             \
        so_product p = {1, m, n, k, 2, 3, a, 0, layout & 1 ? 1 : k, layout & 1 ? m : 1,                     \
                        b, 0, layout & 2 ? 1 : n, layout & 2 ? k : 1, layout & 4 ? d : 0, 0, 0, 1, c, 0, n}; \
        so_gemm_##T(runtime, &p);                                                                           \
        int wrong = 0;                                                                                      \
        for (i64 i = 0; i < m; i++)                                                                         \
            for (i64 j = 0; j < n; j++) {                                                                   \
                T sum = 0;                                                                                  \
                for (i64 l = 0; l < k; l++)                                                                 \
                    sum += a[i * p.a_row + l * p.a_column] * b[l * p.b_row + j * p.b_column];               \
                wrong |= c[i * n + j] != 2 * sum + (p.d ? 3 * d[j] : 0);                                    \
            }                                                                                               \
        if (wrong)                                                                                          \
            printf(#T " %d x %d x %d, layout %d\n", (int)m, (int)n, (int)k, layout);                        \
        free(a), free(b), free(c), free(d);                                                                 \
        return wrong;                                                                                       \
    }
DEFINE_CHECK(f32)
DEFINE_CHECK(f64)

int main(void)
{
    so_runtime runtime = {3, so_parallel, 0, 0, 0};
    so_pool_init(runtime.threads);
    int wrong = 0;
    for (int round = 0; round < 120; round++) {
        i64 m = 1 + rand() % 40, n = 1 + rand() % 140, k = rand() % (round % 5 ? 40 : 600);
        if (round >= 112)
            m = 9, n = 17, k = 9001;
        wrong |= check_f32(&runtime, m, n, k, round % 8) | check_f64(&runtime, m, n, k, round % 8);
    }
    return wrong;
}
