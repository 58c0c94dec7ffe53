/* Reverses each row of two matrices: a's through shared memory, and b's through scratch, between launches. */
__device__ void through_shared(const so_block &block, const so_args *args) {
    const i64 n = args->a.shape[1];
    TYPE_a *row = (TYPE_a *)block.shared;
    SO_FOR_BLOCKS(i, args->a.shape[0], block) {
        for (i64 j = SO_THREAD; j < n; j += SO_THREADS) row[j] = args->a.data[i * n + j];
        __syncthreads();
        for (i64 j = SO_THREAD; j < n; j += SO_THREADS) args->new_a.data[i * n + j] = row[n - 1 - j];
        __syncthreads();
    }
}

__device__ void save(const so_block &block, const so_args *args) {
    SO_FOR_THREADS(k, args->whole.size, block) args->whole.data[k] = args->b.data[k];
}

__device__ void restore(const so_block &block, const so_args *args) {
    const i64 n = args->b.shape[1];
    SO_FOR_THREADS(k, args->whole.size, block) args->new_b.data[k] = args->whole.data[k - k % n + n - 1 - k % n];
}
