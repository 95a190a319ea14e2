simd_level: str
simd_levels: tuple[str, ...]
