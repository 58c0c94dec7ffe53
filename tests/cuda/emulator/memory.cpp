// Allocations of device memory and of pinned host memory.
//
// The addresses that the host is given lie in a range with no access. The bytes are one ARENA further on,
// and a launch moves its parameters there. Around each allocation are a poisoned margin and then unmapped pages.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <map>

#include "driver.h"

namespace emulator {
namespace {

constexpr Word ARENA = 1ULL << 36, GAP = 1 << 16, ALIGNMENT = 256;
constexpr int ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

using Allocations = std::map<Word, size_t>;
Allocations on_device, pinned;
const Word page = sysconf(_SC_PAGESIZE);
const Word base = reinterpret_cast<Word>(mmap(nullptr, 2 * ARENA, PROT_NONE, ANONYMOUS, -1, 0));
Word cursor = GAP;

Word round_up(Word value, Word unit) { return (value + unit - 1) / unit * unit; }
char *bytes_at(Word address) { return reinterpret_cast<char *>(address + ARENA); }

// The last allocation that starts at or before the address, if it reaches `bytes` beyond it.
const Allocations::value_type *holder(const Allocations &allocations, Word address, size_t bytes) {
    auto found = allocations.upper_bound(address);
    if (found == allocations.begin()) return nullptr;
    --found;
    return bytes <= found->second && address - found->first <= found->second - bytes ? &*found : nullptr;
}

const Allocations::value_type *neighbour(Word address) {
    auto found = on_device.upper_bound(address + GAP / 2);
    if (found == on_device.begin()) return nullptr;
    --found;
    return address < found->first + found->second + GAP / 2 ? &*found : nullptr;
}

// Addresses are used again only when the arena has run out, so a stale pointer faults.
Word find_room(Word bytes) {
    for (;;) {
        if (cursor + bytes + GAP > ARENA) cursor = GAP;
        auto found = on_device.lower_bound(base + cursor + bytes + GAP);
        if (found == on_device.begin()) break;
        --found;
        const Word free_from = round_up(found->first + found->second, page) + GAP - base;
        if (free_from <= cursor) break;
        cursor = free_from;
    }
    const Word start = base + cursor;
    cursor += bytes + GAP;
    return start;
}

char poison_at(const char *place) { return char(POISON >> 8 * (reinterpret_cast<Word>(place) % 8)); }

}  // namespace

void poison(void *start, size_t bytes) {
    char *place = static_cast<char *>(start), *const end = place + bytes;
    for (; place < end && reinterpret_cast<Word>(place) % 8; place++) *place = poison_at(place);
    for (; end - place >= 8; place += 8) memcpy(place, &POISON, 8);
    for (; place < end; place++) *place = poison_at(place);
}

bool is_poison(const void *start, size_t bytes) {
    const char *place = static_cast<const char *>(start), *const end = place + bytes;
    Word changed = 0;
    for (; place < end && reinterpret_cast<Word>(place) % 8; place++) changed |= *place ^ poison_at(place);
    for (; end - place >= 8; place += 8) changed |= *reinterpret_cast<const Word *>(place) ^ POISON;
    for (; place < end; place++) changed |= *place ^ poison_at(place);
    return !changed;
}

bool is_device_address(Word address) { return address - base < ARENA; }
bool is_seen_by_kernels(Word address) { return is_device_address(address - ARENA); }

char *reach(Word address, size_t bytes) {
    if (holder(on_device, address, bytes)) return bytes_at(address);
    return holder(pinned, address, bytes) ? reinterpret_cast<char *>(address) : nullptr;
}

Word as_parameter(Word value, bool is_pointer) {
    if (is_device_address(value)) return value + ARENA;
    return !is_pointer || !value || holder(pinned, value, 0) ? value : base + ARENA / 2 + value % ALIGNMENT;
}

void check_margins(Word seen, const char *culprit) {
    const auto *const found = neighbour(seen - ARENA);
    if (!found) return;
    const auto [start, bytes] = *found;
    const auto check = [&](Word margin, size_t length, const char *where) {
        if (is_poison(bytes_at(margin), length)) return;
        fault(ILLEGAL_ADDRESS, "%s writes %s of an allocation of %zu bytes", culprit, where, found->second);
        poison(bytes_at(margin), length);
    };
    check(start + bytes, round_up(bytes, ALIGNMENT) - bytes, "past the end");
    check(start - start % page, start % page, "before the start");
}

std::string describe_address(Word seen) {
    if (const auto *const found = neighbour(seen - ARENA))
        return "byte " + std::to_string((long long)(seen - ARENA - found->first)) + " of an allocation of " +
               std::to_string(found->second) + " bytes";
    if (holder(on_device, seen, 0))
        return "device memory through a pointer that was not a parameter, which the emulator cannot follow";
    if (is_device_address(seen)) return "memory that is not the device's";
    return is_device_address(seen - ARENA) ? "memory that is freed, or far outside its allocation"
                                           : "the address " + std::to_string(seen);
}

API cuMemAlloc_v2(Word *address, size_t bytes) {
    ENTER(CONTEXT);
    Controls &controls = emulator_controls;
    if (!address || !bytes) return INVALID_VALUE;
    if (bytes > ARENA / 4 || controls.live_bytes + (long long)bytes > controls.memory_limit) return OUT_OF_MEMORY;
    const Word mapped = round_up(bytes, page), start = find_room(mapped);
    if (mprotect(bytes_at(start), mapped, PROT_READ | PROT_WRITE)) return OUT_OF_MEMORY;
    poison(bytes_at(start), mapped);
    *address = start + mapped - round_up(bytes, ALIGNMENT);
    if (__asan_poison_memory_region) {
        // The word around a narrow element may be read, since no atomic is narrower.
        __asan_poison_memory_region(bytes_at(start), mapped);
        __asan_unpoison_memory_region(bytes_at(*address), round_up(bytes, 4));
    }
    on_device[*address] = bytes;
    controls.live_allocations++, controls.live_bytes += bytes;
    return SUCCESS;
}

API cuMemFree_v2(Word address) {
    ENTER(CONTEXT);
    if (!address) return SUCCESS;
    if (!on_device.count(address)) return INVALID_VALUE;
    finish_all();
    check_margins(address + ARENA, "some kernel");
    const size_t bytes = on_device[address];
    mmap(bytes_at(address - address % page), round_up(bytes, page), PROT_NONE, ANONYMOUS | MAP_FIXED, -1, 0);
    on_device.erase(address);
    emulator_controls.live_allocations--, emulator_controls.live_bytes -= bytes;
    return standing_fault();
}

API cuMemGetInfo_v2(size_t *free, size_t *total) {
    ENTER(CONTEXT);
    *total = emulator_controls.memory_limit;
    *free = std::max(emulator_controls.memory_limit - emulator_controls.live_bytes, 0LL);
    return SUCCESS;
}

API cuMemGetAddressRange_v2(Word *start, size_t *bytes, Word address) {
    ENTER(CONTEXT);
    const auto *const found = holder(on_device, address, 1);
    if (!found) return NOT_FOUND;
    if (start) *start = found->first;
    if (bytes) *bytes = found->second;
    return SUCCESS;
}

API cuMemHostAlloc(void **address, size_t bytes, unsigned) {
    ENTER(CONTEXT);
    if (!address || !bytes) return INVALID_VALUE;
    if (posix_memalign(address, page, bytes)) return OUT_OF_MEMORY;
    poison(*address, bytes);
    pinned[reinterpret_cast<Word>(*address)] = bytes;
    return SUCCESS;
}

API cuMemAllocHost_v2(void **address, size_t bytes) { return cuMemHostAlloc(address, bytes, 0); }

API cuMemFreeHost(void *address) {
    ENTER(CONTEXT);
    finish_all();
    if (!pinned.erase(reinterpret_cast<Word>(address))) return INVALID_VALUE;
    free(address);
    return SUCCESS;
}

API cuMemHostGetDevicePointer_v2(Word *seen, Word address, unsigned flags) {
    ENTER(CONTEXT);
    if (flags || !holder(pinned, address, 1)) return INVALID_VALUE;
    *seen = address;
    return SUCCESS;
}

API cuPointerGetAttribute(void *value, int attribute, Word address) {
    ENTER(DRIVER);
    const bool on_host = holder(pinned, address, 1);
    const auto *const found = holder(on_host ? pinned : on_device, address, 1);
    if (!found) return INVALID_VALUE;
    const auto give = [&](auto result) { return memcpy(value, &result, sizeof result), SUCCESS; };
    switch (attribute) {
    case 1: return give(primary_context());                  // CONTEXT
    case 2: return give(on_host ? 1 : 2);                    // MEMORY_TYPE
    case 3: return give(address);                            // DEVICE_POINTER
    case 4: return on_host ? give(address) : INVALID_VALUE;  // HOST_POINTER
    case 8: case 9: return give(0);                          // IS_MANAGED, DEVICE_ORDINAL
    case 11: return give(found->first);                      // RANGE_START_ADDR
    case 12: return give(found->second);                     // RANGE_SIZE
    default: return NOT_SUPPORTED;
    }
}

// Unlike the call for one attribute, it gives zeros for an address that is not CUDA's.
API cuPointerGetAttributes(unsigned count, const int *attributes, void **values, Word address) {
    ENTER(DRIVER);
    for (unsigned index = 0; index < count; index++) {
        const int attribute = attributes[index];
        const Status status = cuPointerGetAttribute(values[index], attribute, address);
        if (status == NOT_SUPPORTED) return status;
        if (status) memset(values[index], 0, attribute == 2 || attribute == 8 || attribute == 9 ? 4 : 8);
    }
    return SUCCESS;
}

}  // namespace emulator
