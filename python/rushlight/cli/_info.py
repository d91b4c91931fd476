"""`rushlight info`."""

import argparse

import rushlight


def main(argv: list[str]) -> int:
    """Print the version, the SIMD level and the number of threads."""
    argparse.ArgumentParser(prog="rushlight info", description=main.__doc__).parse_args(argv)
    print(f"rushlight {rushlight._C.__version__}")
    print(f"SIMD level: {rushlight._C.simd_level()}")
    print(f"threads: {rushlight.get_num_threads()}")
    return 0
