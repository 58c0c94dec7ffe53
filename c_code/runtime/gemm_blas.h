/* Large products by a Fortran BLAS with 32-bit lengths; a part of gemm.c. */

typedef void blas_gemm(const char *, const char *, const int *m, const int *n, const int *k,
                       const void *alpha, const void *a, const int *lda, const void *b, const int *ldb,
                       const void *beta, void *c, const int *ldc);

typedef struct so_blas {
    blas_gemm *sgemm, *dgemm;
    int (*get_threads)(void); /* these two are null if the library has no such controls */
    void (*set_threads)(long);
    int (*get_own_threads)(void); /* OpenMP's, which has a count for each calling thread; null without it */
    void (*set_own_threads)(int);
    int most_callers; /* at once, or 0 for any number */
} so_blas;

/* BLAS gets a product whose m * n * k reaches BLAS_PRODUCT, with no length below BLAS_LENGTH. On x86 our
 * kernel keeps up with OpenBLAS until then. Elsewhere BLAS may have matrix units that we cannot reach. */
#if SO_TARGET_VECTOR_BYTES == 64
static const i64 BLAS_PRODUCT = (i64)1 << 32, BLAS_LENGTH = 512;
#elif SO_TARGET_VECTOR_BYTES == 32
static const i64 BLAS_PRODUCT = 1 << 28, BLAS_LENGTH = 256;
#else
static const i64 BLAS_PRODUCT = 1 << 23, BLAS_LENGTH = 64;
#endif

i64 so_smallest_blas_product(void)
{
    return BLAS_PRODUCT;
}

static int fits_blas(i64 rows, i64 columns, i64 row, i64 column)
{
    i64 leading = column == 1 ? row : row == 1 ? column : 0;
    return leading >= (column == 1 ? columns : rows) && leading <= __INT_MAX__ && rows <= __INT_MAX__ &&
           columns <= __INT_MAX__;
}

static int suits_blas(const so_product *p)
{
    /* BLAS skips the product when alpha is zero, and any NaN with it. An f64 alpha may be zero as an f32. */
    return !p->row_axes && !p->step_axes && MIN(p->m, MIN(p->n, p->k)) >= BLAS_LENGTH && (f64)p->m * (f64)p->n * (f64)p->k >= BLAS_PRODUCT &&
           (f32)p->alpha != 0 && fits_blas(p->m, p->k, p->a_row, p->a_column) &&
           fits_blas(p->k, p->n, p->b_row, p->b_column) && fits_blas(p->m, p->n, p->c_row, 1);
}

static void multiply_by_blas(const so_blas *blas, const element *type, const so_product *p, void *block)
{
    /* The addend is ours to scale: BLAS would not read it if beta were zero. */
    if (p->d && !(p->d == p->c && p->beta == 1)) {
        so_product addend = *p;
        addend.k = 0;
        addend.alpha = 1;
        type->multiply(&addend, block);
    }
    f32 single_factors[2] = {(f32)p->alpha, p->d != 0};
    f64 double_factors[2] = {p->alpha, p->d != 0};
    const char *factors = type->bytes == 4 ? (char *)single_factors : (char *)double_factors;
    int m = (int)p->m, n = (int)p->n, k = (int)p->k, ldc = (int)p->c_row;
    int lda = (int)(p->a_column == 1 ? p->a_row : p->a_column),
        ldb = (int)(p->b_column == 1 ? p->b_row : p->b_column);
    /* BLAS is column-major, so ask for the transpose of c, which is b' a'. */
    (type->bytes == 4 ? blas->sgemm : blas->dgemm)(p->b_column == 1 ? "N" : "T", p->a_column == 1 ? "N" : "T",
                                                   &n, &m, &k, factors, p->b, &ldb, p->a, &lda,
                                                   factors + type->bytes, p->c, &ldc);
}

/* Two pools would fight over the cores, so the library has one thread for as long as anyone borrows it. */
static struct {
    pthread_mutex_t mutex;
    pthread_cond_t returned;
    int borrowers, threads;
} loan = {.mutex = PTHREAD_MUTEX_INITIALIZER, .returned = PTHREAD_COND_INITIALIZER};

/* Each thread that calls the library borrows it, and passes what this returns to so_return_blas. */
int so_borrow_blas(const so_blas *blas)
{
    int own_threads = blas->get_own_threads ? blas->get_own_threads() : 0;
    pthread_mutex_lock(&loan.mutex);
    while (blas->most_callers && loan.borrowers >= blas->most_callers)
        pthread_cond_wait(&loan.returned, &loan.mutex);
    if (loan.borrowers++ == 0 && blas->set_threads && !loan.threads && blas->get_threads() > 1) {
        loan.threads = blas->get_threads();
        blas->set_threads(1);
    }
    pthread_mutex_unlock(&loan.mutex);
    if (own_threads)
        blas->set_own_threads(1);
    return own_threads;
}

void so_return_blas(const so_blas *blas, int own_threads)
{
    pthread_mutex_lock(&loan.mutex);
    if (--loan.borrowers == 0 && loan.threads) {
        blas->set_threads(loan.threads);
        loan.threads = 0;
    }
    pthread_cond_signal(&loan.returned);
    pthread_mutex_unlock(&loan.mutex);
    if (own_threads)
        blas->set_own_threads(own_threads);
}

/* A child forked during a loan keeps `threads`, and restores them after its own next product. */
static void forget_borrowers(void)
{
    pthread_mutex_init(&loan.mutex, 0);
    pthread_cond_init(&loan.returned, 0);
    loan.borrowers = 0;
}

static __attribute__((constructor)) void watch_forks(void)
{
    pthread_atfork(0, 0, forget_borrowers);
}
