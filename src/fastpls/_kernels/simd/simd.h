/* Definitions shared by all SIMD sources. Each source is compiled once for each SIMD level, with
 * SIMD_LEVEL defined as baseline, v3 or v4, and exports one table of function pointers. */
#ifndef FASTPLS_SIMD_H
#define FASTPLS_SIMD_H

#define CONCATENATE_TOKENS(a, b) a##_##b
#define CONCATENATE(a, b) CONCATENATE_TOKENS(a, b)

/* The name of the table that this compilation defines. */
#define LEVEL_NAME(name) CONCATENATE(name, SIMD_LEVEL)

/* Declares the tables of all levels, and `const type *name(int level)`, which selects one. */
#ifdef __x86_64__
#define DECLARE_DISPATCH_TABLE(type, name) \
    extern const type name##_baseline, name##_v3, name##_v4; \
    static inline const type *name(int level) { \
        return level == 2 ? &name##_v4 : level == 1 ? &name##_v3 : &name##_baseline; \
    }
#else
#define DECLARE_DISPATCH_TABLE(type, name) \
    extern const type name##_baseline; \
    static inline const type *name(int level) { return &name##_baseline; }
#endif

/* Returns the highest level that this CPU runs: 0 (baseline), 1 (v3) or 2 (v4). */
static inline int fp_detect_simd_level(void) {
#ifdef __x86_64__
    const int v3 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                   __builtin_cpu_supports("bmi2");
    const int v4 = v3 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                   __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                   __builtin_cpu_supports("avx512cd");
    return v3 + v4;
#else
    return 0;
#endif
}

#ifdef SIMD_LEVEL
#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

#define INLINE static inline __attribute__((always_inline))

/* A loop with a constant trip count of at most 16, so arrays indexed by i stay in registers. */
#define UNROLLED_FOR(i, n) _Pragma("GCC unroll 16") for (int i = 0; i < (n); i++)

/* A loop with independent iterations. Other loops are not vectorized, to keep the build short. */
#define VECTORIZED_FOR(i, n) _Pragma("omp simd") for (ptrdiff_t i = 0; i < (n); i++)
#endif

#endif
