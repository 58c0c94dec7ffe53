"""The tables of the functions that reduce, rearrange, index, create and multiply."""

import numpy as np

from tests.tensor.harness import Input, Table, cycling, integers, positions, uniform

FILLED = [{"m": 3, "n": 11, "k": 4}, {"m": 5, "n": 2, "k": 3}, {"m": 1, "n": 1, "k": 1}]
ANY_SIZE = [*FILLED, {"m": 0, "n": 3, "k": 2}, {"m": 2, "n": 0, "k": 0}]
FLOATS = {"a": Input("mn"), "b": Input("mn"), "v": Input("n"), "t": Input("mnk"), "s": Input("")}
MASKS = {"c": Input("mn", "bool", integers(0, 2)), "d": Input("m", "bool", integers(0, 2))}
SHIFTS = {"i": Input("", "int64", integers(-4, 5)), "j": Input("", "uint8", integers(1, 4))}

SUMS = Table(
    "sums",
    FLOATS,
    ANY_SIZE,
    """
    sum(a); a.sum(0); sum(t, (0, -1), keepdims=True); sum(a, ()); sum(s); prod(a, 1); prod(t, (0, 2))
    cumsum(a); cumsum(a, 0); t.cumsum(1); cumsum(s); cumprod(a, 0); a.cumprod(-1); cumprod(t, 1)
    diff(a); diff(t, 2, 1); diff(a, axis=0, prepend=s, append=b); max(a, 1, initial=0.5)
    """,
)
STATISTICS = Table(
    "statistics",
    FLOATS | {"w": Input("n", draw=uniform(0.5, 2))},
    FILLED,
    """
    average(a, (1, 0), exp(b).T); average(a, 0, exp(b)); average(a, weights=exp(b))
    mean(a); t.mean((0, 2), keepdims=True); var(a, 1); var(t, (0, 1), ddof=0.5); std([a, b], 0, correction=1)
    max(a); a.max(0); min(t, (1, 2), keepdims=True); ptp(a, 1); average(a, 1, w, True); average(a, 0)
    argmax(a); a.argmax(0); argmin(t, 1, keepdims=True); argmax(t, keepdims=True); argmax(s)
    softmax(a, 1); softmax(a); log_softmax(t, 1); log_softmax(a, -1); logsumexp(t, (0, 2), keepdims=True)
    logsumexp(a); logsumexp(a, 1, w); logsumexp(s); allclose(a, b); allclose(a, a + 1e-10)
    """,
)
MASKED = Table(
    "masked",
    FLOATS | MASKS | {"f": Input("mn", "float32")},
    FILLED,
    """
    sum(a, 1, where=c); a.sum(initial=2.5); prod(a, 0, initial=2, where=d[:, None]); sum(c, where=False)
    max(a, 1, initial=-1, where=c); min(a, initial=0.5, where=c); any(a > 0, 1, where=c); all(c, where=a > 0)
    mean(a, 1, where=c | (arange(a.shape[1]) == 0)); f.mean(0, keepdims=True, where=f >= f.max(0))
    var(a, 0, where=a >= a.mean(0))
    std(stack([a, b, a * b]), 0, ddof=1, where=np.array([[[1]], [[0]], [[1]]]) > 0)
    """,
)
VIEWS = Table(
    "views",
    FLOATS,
    ANY_SIZE,
    """
    sin(a).reshape(as_tensor(a.T.shape)); cos(a.reshape(as_tensor(a.T.shape))).reshape(a.shape)
    ravel(t, "F"); t.reshape(t.shape[::-1], order="F"); a.reshape(as_tensor(a.T.shape))
    a.T; t.mT; transpose(t, (1, -1, 0)); swapaxes(t, 0, 1); moveaxis(t, (0, 1), (-1, 0)); ravel(t.T)
    ravel(s); t.reshape(t.shape[2], t.shape[0] * t.shape[1]); reshape(a, -1); reshape([a, b], (-1, 2))
    a.flatten(); expand_dims(a, (0, -1)); squeeze(a[:, None], 1); broadcast_to(v, (2, *a.shape))
    broadcast_to(s, 3); flip(t, (0, 2)); flip(a); fliplr(a); flipud(a); atleast_1d(s); atleast_2d(s, v)
    atleast_3d(v, a); broadcast_arrays(v, a[:, None], s); matrix_transpose(t); shape(t); size(t); size(t, 1)
    ndim(t); specify_shape(a, b.shape); check(a, a == a); diagonal(a); diagonal(t, 1, 2, 0); a.diagonal(-2)
    trace(t, 1); diag(v); diag(v, -2); diag(a, 1); tril(a); tril(t, -1); triu(a, 1); triu(v)
    """,
)
JOINS = Table(
    "joins",
    FLOATS,
    ANY_SIZE,
    """
    concatenate([a, b, v[None]]); concatenate([a, b], -1); concatenate([t, s], None); stack([a, b], 1)
    stack([s, 1, s * s]); as_tensor([[s, 2], [3, s]]); hstack([v, s]); hstack([a, b]); vstack([a, v])
    dstack([a, t]); column_stack([v, a.T]); append(a, v); split(vstack([a, b]), 2); split(a, [1, -1], 1)
    array_split(v, 3); unstack(stack([a, b], 1), axis=1); tile(a, 2); tile(v, (2, 1, 2)); tile(s, a.shape)
    repeat(a, 2); a.repeat(3, 0); repeat(v, a.shape[0]); repeat(stack([v, v * v]), [0, 3], 0)
    repeat(a, 0, 1); roll(a, 1); roll(a, -4, 1); roll(t, (1, 2), (0, 2)); roll(v, a.shape[0]); pad(a, 1)
    pad(v, (0, a.shape[0])); pad(a, ((1, 0), (2, 3)), constant_values=((1, 2), (3, 4)))
    pad(v, 2, constant_values=s); pad(a, 0, "edge")
    """,
)
PADS = Table(
    "pads",
    FLOATS,
    FILLED,
    """
    pad(a, (1, 2), "edge"); pad(a, ((0, 0), (7, 30)), "reflect"); pad(v, (25, 3), "symmetric")
    pad(a, ((8, 1), (0, 2)), "wrap"); pad(v, a.shape[0], "reflect"); pad(a, (1, 2), "mean")
    pad(v, 2, "maximum", stat_length=(2, 99)); pad(a, ((0, 1), (2, 0)), "minimum", stat_length=v.shape[0])
    pad(a, (3, 1), "linear_ramp", end_values=(s, 2)); pad(v, (0, a.shape[0]), "linear_ramp")
    """,
)
SLICES = Table(
    "slices",
    FLOATS | MASKS | SHIFTS,
    ANY_SIZE,
    """
    a[1:]; a[:, :-1]; v[1:] - v[:-1]; v[::-1]; t[1:-1, ::2, ::-3]; v[-2:]; v[0:-4:-1]; t[..., None, :2]
    v[: v.shape[0] // 2]; v[v.shape[0] - 3 :]; v[:i]; a[i:, j:]; v[::j]; a[:, i::-cast(j, "int8")]
    v[-2**70 : 2**70]; v[2**62 :]; a[:: 2**62]; v[:: -(2**63)]; a[c]; t[d]; t[c, :1]; a[:, v > 0]; a[True]
    put(a, s_[1:], b[:-1]); put(t, s_[:, ::-2], s); accumulate(a, s_[::j, i:], s); accumulate(a, s_[:], v)
    put(a, c, s); put(a, d, v); put(a, c, b[c]); accumulate(a, c, 2.0); accumulate(a, d, b[d]); put(s, (), 2)
    multiply_at(a, s_[::-2], v); multiply_at(a, d, b[d]); max_at(a, c, s); max_at(a, c, b[c])
    min_at(a, s_[i:], v)
    roll(a, i, 1); diagonal(a, i); triu(a, i); repeat(a, j, 1); repeat(a, d * 2 + (d == 0), 0); pad(v, abs(i))
    nonzero(c); nonzero(t > 1); where(d); flatnonzero(a > 0); argwhere(c); argwhere(s); a[c].sum(); a[[]]
    """,
)
GATHERS = Table(
    "gathers",
    FLOATS
    | {
        "p": Input("k", "int64", positions("m")),
        "q": Input("k", "int8", positions("n")),
        "r": Input("mk", "int32", positions("n")),
        "i": Input("", "int16", positions("m")),
    },
    FILLED,
    """
    a[0]; a[-1, -1]; t[:, 0, ::-1]; a[i]; a[a.shape[0] - 1]; a[p]; a[:, q]; a[p, q]; v[r]; t[p, :, 0]
    a[p[:, None], q]; t[i, q, None]; t[..., [0, -1, 0]]; a[arange(a.shape[0]), r[:, 0]]; t[1:, q]
    take(a, p); take(a, r, 1); take(v, r * 9, mode="wrap"); v.take(r * 9, mode="clip")
    take_along_axis(a, r, 1); put(a, 0, v); put(a, s_[:, -1], s); put(a, p, t[0].T)
    put(a, s_[p, q], t[0, 0]); put(a, s_[:, q], s); accumulate(a, p, v); accumulate(v, r, t[:, 0])
    accumulate(t, s_[1:, q], s); accumulate(a, i, v)
    multiply_at(a, p, t[0].T); multiply_at(v, r, t[:, 0]); multiply_at(t, s_[::-1, q], s)
    multiply_at(a, i, v)
    max_at(a, s_[p, q], t[0, 0]); max_at(v, r, t[:, 0]); min_at(a, s_[:, q], s); min_at(a, p, t[0].T)
    """,
)
SORTS = Table(
    "sorts",
    FLOATS,
    ANY_SIZE,
    """
    sort(a); sort(t, 1); sort(a, None); argsort(a, 0); argsort(t); argsort(s); searchsorted(sort(v), a)
    searchsorted(v, s, "right", argsort(v)); sort(v).searchsorted(v, side="right")
    top_k(a, 0); top_k(t, t.shape[1] // 2, 1); top_k(v, v.shape[0]); top_k(vstack([a, b, v]), 1, 0)
    """,
)
WINDOWS = Table(
    "windows",
    FLOATS,
    FILLED,
    """
    sliding_window_view(pad(v, 1), 3); sliding_window_view(a, (1, a.shape[1])); sliding_window_view(a, 0, 0)
    sliding_window_view(t, t.shape[1] // 2 + 1, -2).mean(-1); sliding_window_view(s, ())
    sliding_window_view(hstack([a, b, a * b]), (2, 2), (1, -1))
    sliding_window_view(pad(t, 1), (2, 3), (2, 0)).max((-1, -2)); sliding_window_view(tile(v, 2), v.shape) @ v
    sliding_window_view(a.T, a.shape[0] // 2, 1)[::-2].ravel()
    """,
)
CREATION = Table(
    "creation",
    FLOATS | SHIFTS,
    ANY_SIZE,
    """
    zeros(3); ones(a.shape, "int8"); full((j, 2), s); full(a.shape, v); zeros(()); zeros_like(t)
    ones_like(a, bool); full_like(a, 7, "uint8", shape=(2,)); zeros(as_tensor([2, a.shape[1]]))
    constant([1, 2]); arange(5); arange(v.shape[0]); arange(1, a.shape[1], 2); arange(a.shape[1], -2, -3)
    arange(i); arange(i, 9, j); arange(0, 1, 0.3); arange(s, 3.1, 0.7); arange(4, dtype="float32")
    arange(0.5, 6, 1.5, dtype="int32"); arange(5, 1); arange(stop=3.0); linspace(0, 1, 5)
    linspace(s, v, 4, axis=1); linspace(s, 2, v.shape[0]); linspace(1, 9, j, False, True)
    linspace(-3, 4, 6, dtype="int32"); linspace(2, 3, 1, retstep=True); eye(3)
    eye(*a.shape, k=1, dtype="int32"); eye(j, k=i); identity(v.shape[0]); tri(2, a.shape[1], 1)
    meshgrid(v, a); meshgrid(v, [1, 2], a, indexing="ij", sparse=True); pi * s; v[newaxis] + e
    """,
)
PRODUCTS = Table(
    "products",
    FLOATS | {"g": Input("nk"), "h": Input("kn")},
    ANY_SIZE,
    """
    a @ g; a @ v; v @ g; v @ v; t @ h; v @ t; t.mT @ t; matmul(t[:, None], stack([h, -h])); dot(a, s)
    dot(a, t); dot(v, t); inner(a, h); vdot(a, b); vecdot(a, v); outer(v, a); kron(a, v); kron(h, g)
    tensordot(t, g); tensordot(t, h, ([2, 1], [0, 1])); tensordot(v, a, 0); tensordot(t, h, 1)
    """,
)
CONVOLUTIONS = Table(
    "convolutions",
    {"t": Input("mnk"), "h": Input("kk")},
    FILLED,
    """
    conv(t, stack([h, h.T, -h]), (3,), (2,), 1, (1,), 1); conv(t, stack([h, h * h]), (2,), (1,), 2, (3,), 1)
    conv_transpose(t, stack([h, h.T]), (2,), (3,), 0, (1,), 1)
    """,
)
EINSUMS = Table(
    "einsums",
    FLOATS | {"g": Input("nk"), "q": Input("nn")},
    ANY_SIZE,
    """
    einsum("ij,jk", a, g); einsum("ij->", a); einsum("ji", a); einsum("ii", q); einsum("ii->i", q)
    einsum("ij,ij->i", a, b); einsum("...j,j", a, v); einsum("i...,i...->...", t, t)
    einsum("bij,bik->bkj", t, t); einsum("ij,jj,jk,->ki", a, q, g, s); einsum("ijk,ljk->il", t, t)
    einsum("ij,kl->li", a, g); einsum("ij,jk->ik", a.sum(1, keepdims=True), g)
    einsum(a, [0, 1], g, [1, 2], [2, 0]); einsum("aB,Bc", a, g)
    """,
)
STRETCHED = Table(
    "stretched-at-call-time",
    {"a": Input("mn"), "b": Input("pq"), "v": Input("k"), "i": Input("pq", "int64", positions("n"))},
    [
        {"m": 3, "n": 5, "p": 1, "q": 5, "k": 6},
        {"m": 1, "n": 4, "p": 2, "q": 1, "k": 2},
        {"m": 0, "n": 1, "p": 1, "q": 3, "k": 2},
    ],
    """
    a * b; where(a > 0, b, a); a * v[1:]; einsum("ij,kj->ik", a, b); einsum("ij,ij", a, b)
    a[:, :, None] @ b[:, None]; take_along_axis(a, i, 1); broadcast_arrays(a, b); put(a * b, s_[:], b)
    """,
)
DIFFERENTIABLE = [
    STRETCHED,
    SUMS,
    STATISTICS,
    MASKED,
    VIEWS,
    JOINS,
    PADS,
    SLICES,
    GATHERS,
    SORTS,
    WINDOWS,
    CREATION,
    PRODUCTS,
    CONVOLUTIONS,
    EINSUMS,
]


def _of_dtype(dtype):
    """Values repeat, so ties are common, and the narrow dtypes overflow."""
    draw = integers(0, 2) if dtype == "bool" else integers(-120, 120)
    return Table(
        f"arrays-of-{dtype}",
        {
            "a": Input("mn", dtype, draw),
            "v": Input("n", dtype, draw),
            "p": Input("k", "uint16", integers(0, 1)),
        },
        [{"m": 5, "n": 37, "k": 3}, {"m": 1, "n": 1, "k": 1}],
        """
        sum(a, 0); sum(a, 1, a.dtype); prod(a[:, :3], 1); max(a, 0); min(a, 1); mean(a, 1); var(v); any(a, 0)
        all(a, 1); count_nonzero(a); argmax(a, 1); argmin(a, 0); cumsum(a, 1); cumsum(a, 0, a.dtype); diff(a)
        cumprod(a[:3], 0); sort(a); argsort(v); searchsorted(sort(v), a); a @ v; a @ a.T; einsum("ij->j", a)
        a[p]; accumulate(a, p, v); put(a, s_[::2], v); concatenate([a, v[None]]); tril(a); diag(v); pad(v, 1)
        top_k(a, 1); top_k(a, a.shape[1] // 3); sliding_window_view(v, v.shape[0] // 2); multiply_at(a, p, v)
        max_at(a, p, v); min_at(v, p, a[0, 0]); max_at(a, s_[::2], v); multiply_at(a, a[:, 0] > 0, v)
        """,
    )


OVER_DTYPES = [_of_dtype(dtype) for dtype in ("bool", "int8", "uint8", "int32", "uint64", "float32")]

_ROWS = [
    [1, np.nan, 3],
    [np.nan, np.nan, -1],
    [-np.inf, -np.inf, -np.inf],
    [np.inf, 0, np.inf],
    [-np.inf, 2, 2],
    [-1000, -1001, -2000],
    [800, 800, -np.inf],
    [0.0, -0.0, 0.0],
    [np.inf, -np.inf, 1],
]
NOT_FINITE = Table(
    "not-finite",
    {"a": Input("m3", draw=cycling(_ROWS)), "f": Input("m3", "float32", cycling(_ROWS))},
    [{"m": 37}],
    """
    max(a, 1); min(f, 1); max(f.T, 0); max(a); argmax(a, 1); argmin(f, 1); argmax(a, 0); sum(a, 1)
    any(f, 1); softmax(a, 1); softmax(f, 1); log_softmax(a, 1); log_softmax(f, 1); logsumexp(a, 1)
    logsumexp(f, 1); logsumexp(a, 1, np.array([1.0, 0, 2])); cumprod(a, 1); argsort(a, None)
    argsort(f, None); sort(a); searchsorted(sort(a, None), a); searchsorted(sort(f, None), f, "right")
    nonzero(a); a @ np.array([0, 1, 1]); top_k(a, 2); top_k(f, 9, 0); max_at(a, s_[:, [0, 2, 0]], a[::-1])
    min_at(f, arange(f.shape[0]) // 2, f); multiply_at(a, arange(a.shape[0]) // 2, a)
    """,
)
EMPTY = Table(
    "empty",
    {"a": Input("mn")},
    [{"m": 3, "n": 0}, {"m": 0, "n": 0}],
    "mean(a, 1); var(a, 1); std(a, ddof=1); any(a, 1); all(a); min(a, initial=3); logsumexp(a, 1)",
)
LARGE = Table(
    "large",
    {"a": Input("mn"), "g": Input("nk"), "z": Input("mn", "int32", integers(-50, 50))},
    [{"m": 130, "n": 1100, "k": 9}],
    """
    cumsum(a, 0); cumsum(z, 1); cumprod(1 + a / 9, 0); argsort(a); argsort(z, None); sort(a, None); a[z > 0]
    searchsorted(sort(a[0]), a); a @ g / 99; softmax(a, 1); argmax(a, 0); sum(z, 0); a[:, z[0]]
    top_k(a, 12); top_k(z.ravel(), 50); max_at(a[0], z, a); min_at(z, z[:, 0], z); multiply_at(z[0], z, z | 1)
    sliding_window_view(a[0], 100) @ g[:100] / 99; sliding_window_view(a, 30, 0).max(-1)
    """,
)
