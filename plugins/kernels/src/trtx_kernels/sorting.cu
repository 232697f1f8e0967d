// A stable sort of any length, and the ops that need one. Each launch merges runs of places into runs twice as long.

// NaN counts as the largest number.
template <class T> __device__ __forceinline__ bool is_less(T a, T b) {
    if constexpr (is_same<T, __half> || is_same<T, __nv_bfloat16>) return is_less(float(a), float(b));
    else return a < b || (a == a && b != b);
}

template <class T> __device__ __forceinline__ bool is_equal(T a, T b) {
    if constexpr (is_same<T, __half> || is_same<T, __nv_bfloat16>) return float(a) == float(b);
    else return a == b;
}

// A null order leaves each item in its place.
__device__ __forceinline__ int item_at(const int* order, int place) { return order ? order[place] : place; }

// Moves one item behind all those of the neighbouring run that come before it.
template <class Before>
__device__ __forceinline__ void merge(const int* from, int* to, int size, int run, int place, Before before) {
    const bool is_second = place / run % 2;
    const int start = place - place % run, other = is_second ? start - run : start + run, mine = item_at(from, place);
    const int ahead = first_where(min(max(size - other, 0), run), [&](int i) {
        return is_second ? before(mine, item_at(from, other + i)) : !before(item_at(from, other + i), mine);
    });
    to[min(start, other) + place - start + ahead] = mine;
}

// A tensor as [first, middle, size, inner], which is ranked or grouped along its third axis.
struct Axes {
    int first, middle, size, inner;

    __device__ int width() const { return first * middle * inner; }
    // The place in memory of an element of a line, or of an item, where the third axis has this length.
    __device__ int place(int line, int item, int length) const {
        return (line / inner * length + item) * inner + line % inner;
    }
};

template <class T>
__global__ void merge_lines(const T* x, const int* from, int* to, Axes axes, int descending, int run) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x, line = index / axes.size, start = line * axes.size;
    if (line >= axes.width()) return;
    merge(from ? from + start : from, to + start, axes.size, run, index - start, [&](int a, int b) {
        return is_less(x[axes.place(line, descending ? b : a, axes.size)], x[axes.place(line, descending ? a : b, axes.size)]);
    });
}

// The `k` of each line after those that are `skipped`, or as many as `given` says if it is not null. Either output may
// be null.
template <class In, class Out, class K>
__global__ void write_ranked(const In* x, const int* order, const K* given, Out* out, long long* indices, int* count,
                             int* status, Axes axes, int skipped, int k) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (given) k = 1 <= *given && *given <= axes.size ? int(*given) : 0;
    if (given && index == 0) *count = k, *status = k == 0;
    if (index >= axes.width() * k) return;
    const int line = index / k, item = order ? order[line * axes.size + skipped + index % k] : 0;
    if (out) out[axes.place(line, index % k, k)] = to<Out>(x[axes.place(line, item, axes.size)]);
    if (indices) indices[axes.place(line, index % k, k)] = item;
}

// The slices along the third axis. As in Paddle, they are compared as if it had changed places with the first.
template <class T> struct Items {
    const T* x;
    Axes axes;

    __device__ T element(int item, int turn) const {
        const int outer = turn / axes.inner, line = outer % axes.first * axes.middle + outer / axes.first;
        return x[axes.place(line * axes.inner + turn % axes.inner, item, axes.size)];
    }
    __device__ bool before(int a, int b) const {
        for (int turn = 0; turn < axes.width(); ++turn) {
            if (is_less(element(a, turn), element(b, turn))) return true;
            if (is_less(element(b, turn), element(a, turn))) return false;
        }
        return false;
    }
    __device__ bool differ(int a, int b) const {
        for (int turn = 0; turn < axes.width(); ++turn)
            if (!is_equal(element(a, turn), element(b, turn))) return true;
        return false;
    }
};

template <class T> __global__ void merge_items(const T* x, const int* from, int* to, Axes axes, int run) {
    const int place = blockIdx.x * blockDim.x + threadIdx.x;
    if (place < axes.size) merge(from, to, axes.size, run, place, [&](int a, int b) { return Items<T>{x, axes}.before(a, b); });
}

// Marks where each group of equal neighbours starts: in `order`, or `by_appearance` among the items as they lie.
// An item's group is then the last that starts at or before its anchor.
template <class T>
__global__ void mark_groups(const T* x, const int* order, bool* starts, int* anchors, Axes axes, int by_appearance) {
    const int place = blockIdx.x * blockDim.x + threadIdx.x;
    if (place >= axes.size) return;
    const Items<T> items{x, axes};
    const int item = item_at(order, place);
    const bool is_first = place == 0 || items.differ(item, item_at(order, place - 1));
    starts[by_appearance ? item : place] = is_first;
    if (!by_appearance) anchors[item] = place;
    else if (is_first) anchors[item] = item;
    else anchors[item] = order[first_where(place, [&](int i) { return !items.before(order[i], item); })];
}

// `starts` lists the marks. The outputs other than `out` may be null.
template <class In, class Out, class Index>
__global__ void write_groups(const In* x, const int* order, const long long* starts, const int* anchors,
                             const int* count, Out* out, Index* firsts, Index* of_item, Index* counts, Axes axes) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x, groups = *count;
    if (of_item && index < axes.size)
        of_item[index] = first_where(groups, [&](int group) { return starts[group] > anchors[index]; }) - 1;
    if (firsts && index < groups) firsts[index] = item_at(order, starts[index]);
    if (counts && index < groups) counts[index] = (index + 1 < groups ? starts[index + 1] : axes.size) - starts[index];
    if (!out || index >= groups * axes.width()) return;
    const int line = index / groups, group = index % groups;
    out[axes.place(line, group, groups)] = to<Out>(x[axes.place(line, item_at(order, starts[group]), axes.size)]);
}
