// Finds races: two threads of a launch touch one place, one of them writes, and no barrier lies between them.
//
// Kernels are built with -fsanitize=thread, and these are the hooks that it calls. A volatile access counts as
// atomic. Threads that all write the same value do no harm, and are let be.
#include <cstring>
#include <unordered_map>

#include "driver.h"

namespace emulator {

namespace races {

struct Access {
    unsigned block, thread, barriers, warp_barriers;
    bool made, atomic;
};

// Blocks run in turn, so the first reader stands for all earlier blocks. Two more stand for this one.
struct History { Access write, reads[3]; };

const Launch *launch;
std::unordered_map<Word, History> histories;
unsigned barriers, warp_barriers[32];
struct { const char *place; size_t bytes; char before[4]; Access earlier, later; } rewritten;

void report(const char *what, const Access &earlier, const Access &later) {
    if (standing_fault()) return;
    fault(LAUNCH_FAILED, "%s has a race: thread %u of block %u and thread %u of block %u %s", launch->name,
          earlier.thread, earlier.block, later.thread, later.block, what);
}

// A hook runs before its access, so the value of a write is seen only at the next.
void check_rewritten() {
    if (rewritten.place && memcmp(rewritten.place, rewritten.before, rewritten.bytes))
        report("write one place", rewritten.earlier, rewritten.later);
    rewritten.place = nullptr;
}

bool unordered(const Access &a, const Access &b, bool shared) {
    if (!a.made || (a.atomic && b.atomic)) return false;
    if (a.block != b.block) return !shared;
    const bool warp_waited = a.thread / 32 == b.thread / 32 && a.warp_barriers != b.warp_barriers;
    return a.thread != b.thread && a.barriers == b.barriers && !warp_waited;
}

void touch(const char *place, size_t bytes, bool writes, bool atomic) {
    check_rewritten();
    bool shared = false;
    for (const Span &span : launch->shared) shared |= size_t(place - span.start) < span.bytes;
    if (!shared && !is_seen_by_kernels(Word(place))) return;
    const unsigned thread = position.thread.x;
    const Access now = {position.block.x, thread, barriers, warp_barriers[thread / 32], true, atomic};
    // A narrow element is kept apart from the word around it, which an atomic on its neighbour exchanges.
    for (size_t at = 0; at < bytes; at += 4) {
        History &history = histories[2 * Word(place + at) + (bytes < 4)];
        auto &[first, second, last] = history.reads;
        if (unordered(history.write, now, shared)) {
            if (!writes || atomic || history.write.atomic) return report("write and read one place", history.write, now);
            rewritten = {place + at, bytes < 4 ? bytes : 4, {}, history.write, now};
            memcpy(rewritten.before, rewritten.place, rewritten.bytes);
        }
        if (writes) {
            for (const Access &read : history.reads)
                if (unordered(read, now, shared)) return report("read and write one place", read, now);
            history.write = now;
        } else {
            if (!first.made) first = now;
            if (!second.made || second.barriers != barriers) second = now;
            if (second.thread != thread) last = now;
        }
    }
}

}  // namespace races

void watch_for_races(const Launch *launch) {
    races::check_rewritten();
    races::launch = launch;
    races::histories = {};
}

void note_barrier() { races::check_rewritten(), races::barriers++; }
void note_warp_barrier(unsigned warp) { races::warp_barriers[warp]++; }

}  // namespace emulator

#define RACE_HOOK(name, bytes, writes, atomic) \
    extern "C" void __tsan_##name(const char *place) { emulator::races::touch(place, bytes, writes, atomic); }
#define RACE_HOOKS(bytes)                               \
    RACE_HOOK(read##bytes, bytes, false, false)         \
    RACE_HOOK(write##bytes, bytes, true, false)         \
    RACE_HOOK(volatile_read##bytes, bytes, false, true) \
    RACE_HOOK(volatile_write##bytes, bytes, true, true)
RACE_HOOKS(1) RACE_HOOKS(2) RACE_HOOKS(4) RACE_HOOKS(8) RACE_HOOKS(16)
extern "C" void __tsan_read_range(const char *place, size_t bytes) { emulator::races::touch(place, bytes, false, false); }
extern "C" void __tsan_write_range(const char *place, size_t bytes) { emulator::races::touch(place, bytes, true, false); }
extern "C" void __tsan_init() {}
