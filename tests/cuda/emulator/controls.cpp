// What tests can set and read: counters, injected failures, and the fault of the device.
#include <cstdarg>
#include <cstdio>
#include <map>
#include <string_view>

#include "driver.h"

namespace emulator {

Controls emulator_controls = {};
std::recursive_mutex lock;

namespace {

struct Calls {
    long long made, failing;
    Status status;
};
std::map<std::string, Calls> calls;
Status fault_status;
char fault_text[600];

Calls &calls_of(std::string_view function) { return calls[std::string(function.substr(0, function.find("_v")))]; }

}  // namespace

Status note_call(const char *function) {
    Calls &record = calls_of(function);
    return ++record.made == record.failing ? record.status : SUCCESS;
}

void fault(Status status, const char *format, ...) {
    if (fault_status) return;
    fault_status = status;
    va_list values;
    va_start(values, format);
    vsnprintf(fault_text, sizeof fault_text, format, values);
    va_end(values);
    fprintf(stderr, "CUDA emulator: %s\n", fault_text);
}

Status standing_fault() { return fault_status; }

extern "C" long long emulator_count_calls(const char *function) {
    const std::lock_guard held(lock);
    return calls_of(function).made;
}

extern "C" void emulator_fail(const char *function, int nth, Status status) {
    const std::lock_guard held(lock);
    Calls &record = calls_of(function);
    record.failing = record.made + nth;
    record.status = status;
}

// Finishes all work, and returns the fault, after which the device works again.
extern "C" const char *emulator_take_fault() {
    const std::lock_guard held(lock);
    const Status status = finish_all();
    fault_status = SUCCESS;
    return status ? fault_text : nullptr;
}

extern "C" void emulator_forget_calls() {
    const std::lock_guard held(lock);
    calls.clear();
}

}  // namespace emulator
