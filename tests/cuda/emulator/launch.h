// What a kernel's library and the stand-in driver know of each other.
#pragma once

struct uint3 { unsigned x, y, z; };

namespace emulator {

using Word = unsigned long long;

// A NaN as a float and as a double, and far out of range as an index.
constexpr Word POISON = 0x7ff7a5a57ff7a5a5;

struct Kernel {
    void (*enter)(const Word *parameters);
    const char *kinds;  // For each parameter, 'p' if it is a pointer and 'i' if not.
    unsigned most_threads;
};

struct Position { uint3 thread, block, threads, blocks; };
extern Position position;

enum Barrier { PLAIN, ANY, ALL, COUNT };
enum Exchange { SYNC, SHUFFLE, BALLOT, MATCH };

// Waits for the whole block, and returns how many of its threads gave a true predicate.
int wait_for_block(Barrier kind, bool predicate, int line);
// Waits for the lanes in `mask`. A shuffle returns the value of lane `source`, and the others a set of lanes.
Word wait_for_lanes(Exchange kind, unsigned mask, Word value, int source, int line);
void trap(int line);

// The functions that CUDA has and libm lacks.
double erfinv(double), erfcinv(double), erfcx(double), sinpi(double), cospi(double);

}  // namespace emulator
