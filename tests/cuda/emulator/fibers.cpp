// Runs a launch, one block after another. Each warp goes alone as far as it can, and so does each lane in it.
//
// A fiber runs threads in turn until one has to wait, and then stays with that thread. So a block that never
// waits costs two switches in all.
#include <signal.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>

#include "driver.h"
#include "switching.h"

namespace emulator {

Position position;

namespace {

constexpr size_t STACK_BYTES = 576 << 10, STACK_GUARD = 64 << 10;  // A GPU allows a thread 512 KB.
constexpr int MOST_THREADS = 1024;

struct Fiber {
    Registers registers;
    char *stack;
};

struct Thread {
    Fiber *fiber;  // Null until it starts.
    Word value, result;
    unsigned mask;
    int source, line;
    Exchange exchange;
};

struct Warp { unsigned present, ready, exchanging; };

Fiber fibers[MOST_THREADS], *idle[MOST_THREADS], host, *running = &host;
int fibers_made, fibers_idle;
thread_local __attribute__((tls_model("initial-exec"))) bool in_kernel;

const Launch *launch;
Thread threads[MOST_THREADS];
Warp warps[MOST_THREADS / 32];
int warp_count, warp_now;
struct { Barrier kind; int line, first; unsigned arrived, votes, result; } barrier;

void switch_to(Fiber *next) {
    Fiber *const previous = running;
    running = next;
    if (next != previous) switch_stacks(&previous->registers, &next->registers);
}

// Gives up the launch. Its fibers are never resumed.
template <class... Values> void stop(Status status, const char *format, Values... values) {
    char text[400];
    snprintf(text, sizeof text, format, values...);
    fault(status, "%s, block %u: %s", launch->name, position.block.x, text);
    switch_to(&host);
}

void report_deadlock() {
    for (int warp = 0; warp < warp_count; warp++)
        if (const unsigned lanes = warps[warp].exchanging) {
            const Thread &thread = threads[32 * warp + __builtin_ctz(lanes)];
            stop(LAUNCH_FAILED, "not all of the lanes %08x of warp %d reach the exchange on line %d", thread.mask,
                 warp, thread.line);
        }
    if (barrier.arrived)
        stop(LAUNCH_FAILED, "only %u of %u threads reach the barrier on line %d", barrier.arrived,
             launch->threads, barrier.line);
}

// Makes the next thread that can run the current one. Null when the block is done.
Thread *advance() {
    for (; warp_now >= 0 && warp_now < warp_count; warp_now += launch->reverse ? -1 : 1)
        if (unsigned &ready = warps[warp_now].ready) {
            const int lane = launch->reverse ? 31 - __builtin_clz(ready) : __builtin_ctz(ready);
            ready &= ~(1u << lane);
            return &threads[position.thread.x = 32 * warp_now + lane];
        }
    report_deadlock();
    return nullptr;
}

void release_all() {
    note_barrier();
    for (int warp = 0; warp < warp_count; warp++) warps[warp].ready = warps[warp].present;
    warp_now = launch->reverse ? warp_count - 1 : 0;
    barrier.result = barrier.votes;
    barrier.arrived = barrier.votes = 0;
}

void work() {
    for (;;) {
        threads[position.thread.x].fiber = running;
        launch->kernel->enter(launch->parameters);
        threads[position.thread.x].fiber = nullptr;
        const Thread *const next = advance();
        if (next && !next->fiber) continue;
        idle[fibers_idle++] = running;
        switch_to(next ? next->fiber : &host);
    }
}

Fiber *take_fiber() {
    if (fibers_idle) return idle[--fibers_idle];
    Fiber *const fiber = &fibers[fibers_made++];
    if (!fiber->stack) {
        void *const start = mmap(nullptr, STACK_GUARD + STACK_BYTES, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (start == MAP_FAILED || mprotect(start, STACK_GUARD, PROT_NONE)) abort();
        fiber->stack = static_cast<char *>(start) + STACK_GUARD;
    }
    if (__asan_unpoison_memory_region) __asan_unpoison_memory_region(fiber->stack, STACK_BYTES);
    // Tops at one offset would all fall into the same few sets of the cache.
    prepare_stack(&fiber->registers, fiber->stack, STACK_BYTES - fibers_made % 128 * 448, work);
    return fiber;
}

void yield() {
    const Thread *const next = advance();
    switch_to(next->fiber ? next->fiber : take_fiber());
}

Word result_of(const Thread &thread, const Thread *lanes) {
    if (thread.exchange == SYNC) return 0;
    if (thread.exchange == SHUFFLE) return thread.mask >> thread.source & 1 ? lanes[thread.source].value : POISON;
    unsigned found = 0;
    for (int lane = 0; lane < 32; lane++)
        found |= unsigned(lanes[lane].value == (thread.exchange == MATCH ? thread.value : 1)) << lane;
    return found & thread.mask;
}

constexpr int SIGNALS[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP};
struct sigaction earlier_actions[NSIG];

void on_signal(int signal, siginfo_t *info, void *context) {
    const Word address = reinterpret_cast<Word>(info->si_addr);
    const unsigned thread = position.thread.x;
    if (in_kernel && signal == SIGFPE) stop(LAUNCH_FAILED, "thread %u divides an integer by zero", thread);
    // The compiler's checks of alignment end in a trap.
    if (in_kernel && (signal == SIGILL || signal == SIGTRAP))
        stop(MISALIGNED_ADDRESS, "thread %u uses a misaligned address", thread);
    if (in_kernel) stop(ILLEGAL_ADDRESS, "thread %u touches %s", thread, describe_address(address).c_str());
    if (is_device_address(address)) fputs("CUDA emulator: the host touched device memory\n", stderr);
    const struct sigaction &earlier = earlier_actions[signal];
    if (earlier.sa_flags & SA_SIGINFO) return earlier.sa_sigaction(signal, info, context);
    sigaction(signal, &earlier, nullptr);
    raise(signal);
}

}  // namespace

void catch_signals() {
    struct sigaction action = {};
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;
    for (const int signal : SIGNALS) sigaction(signal, &action, &earlier_actions[signal]);
}

void trap(int line) { stop(LAUNCH_FAILED, "thread %u traps on line %d", position.thread.x, line); }

int wait_for_block(Barrier kind, bool predicate, int line) {
    if (!barrier.arrived) barrier.kind = kind, barrier.line = line, barrier.first = position.thread.x;
    if (kind != barrier.kind || line != barrier.line)
        stop(LAUNCH_FAILED, "thread %d waits at the barrier on line %d, but thread %u at another on line %d",
             barrier.first, barrier.line, position.thread.x, line);
    barrier.votes += predicate;
    if (++barrier.arrived == launch->threads) release_all();
    yield();
    return barrier.result;
}

Word wait_for_lanes(Exchange kind, unsigned mask, Word value, int source, int line) {
    const unsigned index = position.thread.x, own = 1u << index % 32;
    Warp &warp = warps[index / 32];
    Thread &thread = threads[index], *const lanes = &threads[index & ~31];
    if (!(mask & own)) stop(LAUNCH_FAILED, "thread %u is not in its own mask %08x on line %d", index, mask, line);
    mask &= warp.present;
    thread.exchange = kind, thread.mask = mask, thread.value = value, thread.source = source, thread.line = line;
    warp.exchanging |= own;
    bool complete = (warp.exchanging & mask) == mask;
    for (unsigned rest = mask; complete && rest; rest &= rest - 1)
        complete = lanes[__builtin_ctz(rest)].mask == mask && lanes[__builtin_ctz(rest)].exchange == kind;
    if (complete) {
        for (unsigned rest = mask; rest; rest &= rest - 1)
            lanes[__builtin_ctz(rest)].result = result_of(lanes[__builtin_ctz(rest)], lanes);
        if (kind == SYNC) note_warp_barrier(index / 32);
        warp.exchanging &= ~mask;
        warp.ready |= mask;
    }
    yield();
    return thread.result;
}

void run(const Launch &wanted) {
    watch_for_races(launch = &wanted);
    position = {{0, 0, 0}, {0, 0, 0}, {wanted.threads, 1, 1}, {wanted.blocks, 1, 1}};
    warp_count = (wanted.threads + 31) / 32;
    for (int warp = 0; warp < warp_count; warp++) warps[warp] = {~0u};
    warps[warp_count - 1].present >>= 32 * warp_count - wanted.threads;
    for (const Span &guard : wanted.guards) poison(guard.start, guard.bytes);
    for (unsigned block = 0; block < wanted.blocks && !standing_fault(); block++) {
        position.block.x = wanted.reverse ? wanted.blocks - 1 - block : block;
        for (const Span &span : wanted.shared) poison(span.start, span.bytes);
        release_all();
        in_kernel = true;
        yield();
        in_kernel = false;
        note_barrier();
    }
    watch_for_races(nullptr);
    for (const Span &guard : wanted.guards)
        if (!is_poison(guard.start, guard.bytes))
            fault(ILLEGAL_ADDRESS, "%s writes outside its shared memory", wanted.name);
    if (!standing_fault()) return;
    fibers_made = fibers_idle = 0;
    for (Thread &thread : threads) thread.fiber = nullptr;
}

}  // namespace emulator
