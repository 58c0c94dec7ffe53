/* Splits the independent items of a routine into spans, which run on the pool when that pays. */
#ifndef SYMOP_SPANS_H
#define SYMOP_SPANS_H

/* Does the items from `begin` to below `end`. */
typedef void (*so_span)(const void *job, i64 begin, i64 end);

typedef struct {
    so_span span;
    const void *job;
    i64 count, per_chunk;
} so_spans;

enum { SO_LEAST_WORK_PER_SPAN = 1 << 15, SO_SPANS_PER_THREAD = 4 };

static void so_run_span(void *context, i64 chunk, int worker) {
    const so_spans *spans = context;
    const i64 begin = chunk * spans->per_chunk, end = begin + spans->per_chunk;
    (void)worker;
    spans->span(spans->job, begin, end < spans->count ? end : spans->count);
}

/* Covers `count` items, which take about `work` additions in all. */
static void so_for_spans(so_call *call, so_span span, const void *job, i64 count, i64 work) {
    const int threads = call->runtime->threads;
    i64 chunks = work / SO_LEAST_WORK_PER_SPAN;
    if (chunks > threads * SO_SPANS_PER_THREAD) chunks = threads * SO_SPANS_PER_THREAD;
    if (threads < 2 || chunks < 2 || count < 2) {
        span(job, 0, count);
        return;
    }
    so_spans spans = {span, job, count, (count + chunks - 1) / chunks};
    call->runtime->parallel(so_run_span, &spans, (count + spans.per_chunk - 1) / spans.per_chunk);
}

#endif
