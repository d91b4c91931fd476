// The functions that CUDA has and the C library lacks.

#include "sim.h"

namespace maths {

constexpr long double PI = 3.14159265358979323846264338327950288L;

double rsqrt(double x) { return 1 / sqrt(x); }
double normcdf(double x) { return erfcl(-x / sqrtl(2)) / 2; }

double erfcx(double x) {
    if (!(x > 100)) return expl((long double)x * x) * erfcl(x);
    // The asymptotic series, whose fifth term is below the last bit here.
    double t = 1 / (2 * x * x);
    return (1 - t * (1 - 3 * t * (1 - 5 * t * (1 - 7 * t)))) / sqrtl(PI) / x;
}

// Newton's method on the logarithm of erfc, which is concave, so that it converges from anywhere.
long double erfcinv_of_tail(long double y) {
    long double x = sqrtl(-logl(y));
    for (int step = 0; step < 50; step++) {
        long double tail = erfcl(x), change = logl(tail / y) * tail * expl(x * x) * sqrtl(PI) / 2;
        x += change;
        if (fabsl(change) < 1e-10L) break;
    }
    return x;
}

double erfinv(double y) {
    if (!(fabs(y) < 1)) return fabs(y) == 1 ? y * INFINITY : NAN;
    if (fabs(y) > 0.5) return copysign(erfcinv_of_tail(1 - fabs(y)), y);
    double x = y * sqrt(M_PI) / 2;
    for (int step = 0; step < 5; step++) x -= (erf(x) - y) * exp(x * x) * sqrt(M_PI) / 2;
    return x;
}

double erfcinv(double y) { return y > 0 && y < 0.5 ? erfcinv_of_tail(y) : erfinv(1 - y); }
double normcdfinv(double p) { return -M_SQRT2 * erfcinv(2 * p); }

double sinpi(double x) {
    double turn = remainder(x, 2);
    return sinl(PI * (fabs(turn) > 0.5 ? copysign(1, turn) - turn : turn));
}
double cospi(double x) { return sinl(PI * (0.5L - fabs(remainder(x, 2)))); }

template <double (*function)(double)>
float single(float x) {
    return function(x);
}

u32 reverse_bits(u32 x) {
    u32 reversed = 0;
    for (int bit = 0; bit < 32; bit++) reversed |= (x >> bit & 1) << (31 - bit);
    return reversed;
}

}  // namespace maths

void* maths_symbol(const std::string& name) {
#define BOTH(function)                                    \
    if (name == #function) return (void*)maths::function; \
    if (name == #function "f") return (void*)maths::single<maths::function>
    BOTH(rsqrt);
    BOTH(normcdf);
    BOTH(normcdfinv);
    BOTH(erfcx);
    BOTH(erfinv);
    BOTH(erfcinv);
    BOTH(sinpi);
    BOTH(cospi);
#undef BOTH
    return name == "__brev" ? (void*)maths::reverse_bits : nullptr;
}
