# ruff: noqa: ANN001, ANN202
# mypy: ignore-errors
"""Group norm, in three steps: sum each channel, combine a group's channels, and apply.

A program owns a box of one sample: some channels by some positions. When the box is a whole group
one kernel does all three steps, and its second read comes from the cache. Otherwise each step is
a launch, and the sums pass through memory. ``LAST`` says that channels are innermost in memory;
tiles are (channels, positions) either way.
"""

import triton
import triton.language as tl

from complex_tensor._ops.norms.triton_tiles import (
    REAL,
    dot,
    load,
    load_vector,
    store,
    store_vector,
    times,
)


@triton.jit
def _box(sizes, SUM: tl.constexpr):
    """The program's sample, span index, first and end channel, and first and end position."""
    channels, positions, _, box_channels, span = sizes
    program = tl.program_id(0)
    if not SUM:
        # What the summing launch read last is still in the cache.
        program = tl.num_programs(0) - 1 - program
    blocks, spans = tl.cdiv(channels, box_channels), tl.cdiv(positions, span)
    channel, part = program % blocks * box_channels, program // blocks % spans
    channel_end = tl.minimum(channel + box_channels, channels)
    end = tl.minimum((part + 1) * span, positions)
    return program // blocks // spans, part, channel, channel_end, part * span, end


@triton.jit
def _load(
    view, box, position,
    LAST: tl.constexpr, CHANNELS: tl.constexpr, POSITIONS: tl.constexpr, WIDE: tl.constexpr,
    EVICT: tl.constexpr = None,
):  # fmt: skip
    sample, _, channel, channel_end, _, end = box
    if LAST:
        row = position + tl.arange(0, POSITIONS)
        re, im = load(view, sample, row, row < end, channel, channel_end, CHANNELS, WIDE, EVICT)
        return tl.trans(re), tl.trans(im)
    else:
        row = channel + tl.arange(0, CHANNELS)
        return load(view, sample, row, row < channel_end, position, end, POSITIONS, WIDE, EVICT)


@triton.jit
def _store(view, box, position, re, im, LAST: tl.constexpr, EVICT: tl.constexpr = None):
    sample, _, channel, channel_end, _, end = box
    if LAST:
        row = position + tl.arange(0, re.shape[1])
        store(view, sample, row, row < end, channel, channel_end, tl.trans(re), tl.trans(im), EVICT)
    else:
        row = channel + tl.arange(0, re.shape[0])
        store(view, sample, row, row < channel_end, position, end, re, im, EVICT)


@triton.jit
def _per_channel(view, box, CHANNELS: tl.constexpr, WIDE: tl.constexpr):
    re, im = load_vector(view, box[2], box[3], CHANNELS, WIDE)
    return tl.trans(re), tl.trans(im)


@triton.jit
def _store_sums(view, box, re, im):
    store_vector(view, box[0], box[1], box[2], box[3], tl.trans(re), tl.trans(im))


@triton.jit
def _load_record(records, box, sizes, CHANNELS: tl.constexpr):
    """The three numbers of each channel's group."""
    channel = tl.minimum(box[2] + tl.arange(0, CHANNELS), box[3] - 1)[:, None]
    record = records[0] + box[0] * records[2] + channel // sizes[2] * records[3]
    return tl.load(record), tl.load(record + 1), tl.load(record + 2)


@triton.jit
def _store_record(records, sample, group, first, second, third):
    record = records[0] + sample * records[2] + group * records[3]
    tl.store(record, first)
    tl.store(record + 1, second)
    tl.store(record + 2, third)


@triton.jit
def _entries(sizes, ENTRIES: tl.constexpr):
    """The program's sample and group, and the span, channel and length of each of its sums."""
    channels, positions, group_channels, _, span = sizes
    groups = channels // group_channels
    sample, group = tl.program_id(0) // groups, tl.program_id(0) % groups
    entry = tl.arange(0, ENTRIES)
    part, channel = entry // group_channels, group * group_channels + entry % group_channels
    count = tl.where(part < tl.cdiv(positions, span), tl.minimum(positions - part * span, span), 0)
    return sample, group, part, channel, count


@triton.jit
def _gather(view, sample, part, channel, valid):
    pointers = view[0] + sample * view[2] + part * view[3] + channel
    return tl.load(pointers, valid, other=0.0), tl.load(pointers + view[1], valid, other=0.0)


@triton.jit
def _mean(means, shares):
    rough = tl.sum(means * shares)
    return rough + tl.sum((means - rough) * shares)


@triton.jit
def _pool(mean_re, mean_im, variance, shares, EPS: tl.constexpr):
    """The mean and inverse deviation of a union of sets, each with its share of the elements."""
    re, im = _mean(mean_re, shares), _mean(mean_im, shares)
    off_re, off_im = mean_re - re, mean_im - im
    spread = tl.where(shares > 0, variance + off_re * off_re + off_im * off_im, 0.0)
    return re, im, 1.0 / tl.sqrt(tl.sum(spread * shares) + EPS)


@triton.jit
def forward(
    x, weight, bias, out, means, variances, statistics, sizes, EPS: tl.constexpr,
    SUM: tl.constexpr, APPLY: tl.constexpr, LAST: tl.constexpr,
    CHANNELS: tl.constexpr, POSITIONS: tl.constexpr, WIDE: tl.constexpr,
):  # fmt: skip
    # What a program has read for the last time should leave the cache to groups still in use.
    DROP: tl.constexpr = "evict_first" if SUM and APPLY else ""
    box = _box(sizes, SUM)
    sample, _, channel, _, start, end = box
    if SUM:
        # Sums are taken about the first tile's mean, so that the variance does not cancel.
        re, im = _load(x, box, start, LAST, CHANNELS, POSITIONS, WIDE)
        count = tl.minimum(end - start, POSITIONS).to(WIDE)
        pivot_re = tl.sum(re, 1, keep_dims=True) / count
        pivot_im = tl.sum(im, 1, keep_dims=True) / count
        inside = start + tl.arange(0, POSITIONS)[None, :] < end
        sum_re, sum_im = tl.where(inside, re - pivot_re, 0.0), tl.where(inside, im - pivot_im, 0.0)
        squares = dot(sum_re, sum_im, sum_re, sum_im, x[4])
        for position in range(start + POSITIONS, end, POSITIONS):
            re, im = _load(x, box, position, LAST, CHANNELS, POSITIONS, WIDE)
            inside = position + tl.arange(0, POSITIONS)[None, :] < end
            re, im = tl.where(inside, re - pivot_re, 0.0), tl.where(inside, im - pivot_im, 0.0)
            sum_re, sum_im = sum_re + re, sum_im + im
            squares += dot(re, im, re, im, x[4])
        count = (end - start).to(WIDE)
        off_re = tl.sum(sum_re, 1, keep_dims=True) / count
        off_im = tl.sum(sum_im, 1, keep_dims=True) / count
        variance = tl.sum(squares, 1, keep_dims=True) / count
        variance -= dot(off_re, off_im, off_re, off_im, x[4])
        variance = tl.where(variance < 0, 0.0, variance)
        own_re = pivot_re + off_re
        own_im = tl.zeros_like(own_re) if x[4] == REAL else pivot_im + off_im
        if APPLY:
            shares = (tl.arange(0, CHANNELS)[:, None] < sizes[2]).to(WIDE) / sizes[2].to(WIDE)
            mean_re, mean_im, inverse = _pool(own_re, own_im, variance, shares, EPS)
            _store_record(statistics, sample, channel // sizes[2], mean_re, mean_im, inverse)
        else:
            _store_sums(means, box, own_re, own_im)
            _store_sums(variances, box, variance, variance)
    else:
        mean_re, mean_im, inverse = _load_record(statistics, box, sizes, CHANNELS)
    if APPLY:
        if weight is not None:
            weight_re, weight_im = _per_channel(weight, box, CHANNELS, WIDE)
        if bias is not None:
            bias_re, bias_im = _per_channel(bias, box, CHANNELS, WIDE)
        tiles = tl.cdiv(end - start, POSITIONS)
        for tile in range(tiles):
            at = start + (tiles - 1 - tile) * POSITIONS
            y_re, y_im = _load(x, box, at, LAST, CHANNELS, POSITIONS, WIDE, DROP)
            y_re = (y_re - mean_re) * inverse
            if x[4] != REAL:
                y_im = (y_im - mean_im) * inverse
            if weight is not None:
                y_re, y_im = times(y_re, y_im, weight_re, weight_im, weight[4])
            if bias is not None:
                y_re, y_im = y_re + bias_re, y_im + bias_im
            _store(out, box, at, y_re, y_im, LAST, DROP)


@triton.jit
def combine_forward(
    means, variances, statistics, sizes,
    EPS: tl.constexpr, ENTRIES: tl.constexpr, WIDE: tl.constexpr,
):  # fmt: skip
    sample, group, part, channel, count = _entries(sizes, ENTRIES)
    own_re, own_im = _gather(means, sample, part, channel, count > 0)
    variance, _ = _gather(variances, sample, part, channel, count > 0)
    shares = count.to(WIDE) / (sizes[1].to(WIDE) * sizes[2].to(WIDE))
    mean_re, mean_im, inverse = _pool(own_re, own_im, variance, shares, EPS)
    _store_record(statistics, sample, group, mean_re, mean_im, inverse)


@triton.jit
def _group_means(re, im, along, sizes):
    share = 1.0 / (sizes[1].to(re.dtype) * sizes[2].to(re.dtype))
    return tl.sum(re) * share, tl.sum(im) * share, tl.sum(along) * share


@triton.jit
def backward(
    grad, x, weight, statistics, grad_x, sums, crosses, weighted, alongs, means, sizes,
    SUM: tl.constexpr, APPLY: tl.constexpr, LAST: tl.constexpr,
    CHANNELS: tl.constexpr, POSITIONS: tl.constexpr, WIDE: tl.constexpr,
):  # fmt: skip
    """With h = grad·conj(weight), x's gradient is (h − mean h − n·mean Re(h·conj n)) / deviation.

    ``sums`` of grad and ``crosses`` of grad·conj n add up to the gradients of bias and weight.
    ``weighted`` and ``alongs`` are the same sums of h.
    """
    DROP: tl.constexpr = "evict_first" if SUM and APPLY else ""
    box = _box(sizes, SUM)
    start, end = box[4], box[5]
    mean_re, mean_im, inverse = _load_record(statistics, box, sizes, CHANNELS)
    if weight is not None:
        weight_re, weight_im = _per_channel(weight, box, CHANNELS, WIDE)
    if SUM:
        sum_re = tl.zeros((CHANNELS, POSITIONS), WIDE)
        sum_im, cross_re, cross_im = sum_re, sum_re, sum_re
        for position in range(start, end, POSITIONS):
            n_re, n_im = _load(x, box, position, LAST, CHANNELS, POSITIONS, WIDE)
            re, im = _load(grad, box, position, LAST, CHANNELS, POSITIONS, WIDE)
            sum_re, sum_im = sum_re + re, sum_im + im
            re, im = times(re, im, n_re - mean_re, mean_im - n_im, x[4])
            cross_re, cross_im = cross_re + re, cross_im + im
        h_re, h_im = tl.sum(sum_re, 1, keep_dims=True), tl.sum(sum_im, 1, keep_dims=True)
        with_re = tl.sum(cross_re, 1, keep_dims=True) * inverse
        with_im = tl.sum(cross_im, 1, keep_dims=True) * inverse
        if sums is not None:
            _store_sums(sums, box, h_re, h_im)
        if crosses is not None:
            _store_sums(crosses, box, with_re, with_im)
        if weight is not None:
            h_re, h_im = times(h_re, h_im, weight_re, -weight_im, weight[4])
            with_re = dot(with_re, with_im, weight_re, weight_im, weight[4])
        if APPLY:
            common_re, common_im, along = _group_means(h_re, h_im, with_re, sizes)
        else:
            _store_sums(weighted, box, h_re, h_im)
            _store_sums(alongs, box, with_re, with_re)
    else:
        common_re, common_im, along = _load_record(means, box, sizes, CHANNELS)
    if APPLY:
        slope = along * inverse
        tiles = tl.cdiv(end - start, POSITIONS)
        for tile in range(tiles):
            at = start + (tiles - 1 - tile) * POSITIONS
            x_re, x_im = _load(x, box, at, LAST, CHANNELS, POSITIONS, WIDE, DROP)
            g_re, g_im = _load(grad, box, at, LAST, CHANNELS, POSITIONS, WIDE, DROP)
            if weight is not None:
                g_re, g_im = times(g_re, g_im, weight_re, -weight_im, weight[4])
            g_re = (g_re - common_re - (x_re - mean_re) * slope) * inverse
            g_im = (g_im - common_im - (x_im - mean_im) * slope) * inverse
            _store(grad_x, box, at, g_re, g_im, LAST, DROP)


@triton.jit
def combine_backward(weighted, alongs, means, sizes, ENTRIES: tl.constexpr):
    sample, group, part, channel, count = _entries(sizes, ENTRIES)
    re, im = _gather(weighted, sample, part, channel, count > 0)
    along, _ = _gather(alongs, sample, part, channel, count > 0)
    common_re, common_im, common_along = _group_means(re, im, along, sizes)
    _store_record(means, sample, group, common_re, common_im, common_along)
