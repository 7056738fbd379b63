// Quantization on a GPU, one thread for each group. It mirrors ../cpu.rs operation for operation,
// and must be compiled without fused multiply-adds. It uses no header and no device intrinsic, so
// that a host compiler can build it too and a machine without a GPU can test it.

#ifndef __CUDACC__
#define __device__
#endif

enum Float { BF16 = 0, F16 = 1, F32 = 2 };
enum { LANES = 8, LEVEL_COUNT = 16 };

#define ROUNDER 12582912.0f
#define IMPORTANCE_FLOOR 0.25f

union Word {
    float number;
    unsigned bits;
};

__device__ static float from_bits(unsigned bits) {
    union Word word;
    word.bits = bits;
    return word.number;
}

__device__ static unsigned to_bits(float number) {
    union Word word;
    word.number = number;
    return word.bits;
}

__device__ static float larger(float a, float b) { return a > b ? a : b; }
__device__ static float smaller(float a, float b) { return a < b ? a : b; }
__device__ static float size_of(float number) { return from_bits(to_bits(number) & 0x7fffffffu); }

__device__ static float total(const float *lanes) {
    return ((lanes[0] + lanes[4]) + (lanes[2] + lanes[6])) + ((lanes[1] + lanes[5]) + (lanes[3] + lanes[7]));
}

__device__ static float load(int format, const void *numbers, unsigned long long index) {
    if (format == F32) return ((const float *)numbers)[index];
    unsigned half = ((const unsigned short *)numbers)[index];
    if (format == BF16) return from_bits(half << 16);
    unsigned sign = (half & 0x8000u) << 16, rest = (half & 0x7fffu) << 13;
    if ((half & 0x7c00u) == 0x7c00u) return from_bits(sign | 0x7f800000u | rest);
    // Multiplying by 2^112 moves the exponent's bias from 15 to 127, for subnormals too.
    return from_bits(sign | to_bits(from_bits(rest) * from_bits(0x77800000u)));
}

// Drops the low bits, rounding ties to even.
__device__ static unsigned shorten(unsigned bits, int dropped) {
    return (bits + (1u << (dropped - 1)) - 1 + ((bits >> dropped) & 1)) >> dropped;
}

__device__ static unsigned to_f16(float number) {
    unsigned sign = (to_bits(number) >> 16) & 0x8000u, size = to_bits(size_of(number));
    if (size >= 0x47800000u) return sign | 0x7c00u;
    // Below 2^-14 a half counts in steps of 2^-24, which is the step of floats next to 0.5.
    if (size < 0x38800000u) return sign | (to_bits(from_bits(size) + 0.5f) - to_bits(0.5f));
    return sign | shorten(size - (112u << 23), 13);
}

// Returns the number as it was rounded.
__device__ static float store(int format, void *numbers, unsigned long long index, float number) {
    if (format == F32) {
        ((float *)numbers)[index] = number;
    } else {
        ((unsigned short *)numbers)[index] = format == BF16 ? shorten(to_bits(number), 16) : to_f16(number);
    }
    return load(format, numbers, index);
}

__device__ static float search_scale(int format, const void *source, unsigned long long first, int group, float extreme) {
    const float levels[LEVEL_COUNT] = {-8.0f, -8.25f, -7.75f, -8.5f, -7.5f, -8.75f, -7.25f, -9.0f,
                                       -7.0f, -6.75f, -6.5f,  7.0f,  7.25f, 6.75f,  7.5f,   6.5f};
    if (extreme == 0.0f) return 0.0f;
    float products[LEVEL_COUNT] = {0}, squares[LEVEL_COUNT] = {0};
    for (int at = 0; at < group; at++) {
        float relative = load(format, source, first + at) / extreme;
        float importance = size_of(relative) + IMPORTANCE_FLOOR;
        for (int level = 0; level < LEVEL_COUNT; level++) {
            float step = (smaller(larger(relative * levels[level], -8.0f), 7.0f) + ROUNDER) - ROUNDER;
            products[level] += importance * step * relative;
            squares[level] += importance * step * step;
        }
    }
    float best_fit = 0.0f, best = 0.0f;
    for (int level = 0; level < LEVEL_COUNT; level++) {
        float scale = products[level] / squares[level];
        if (scale * products[level] > best_fit) {
            best_fit = scale * products[level];
            best = scale;
        }
    }
    return best * extreme;
}

__device__ static void quantize_group(unsigned long long index, int format, int bits, int group, const void *source,
                                      unsigned *packed, void *scales, float *squares) {
    unsigned long long first = index * group;
    float highest = 0.0f, lowest = 0.0f;
    for (int at = 0; at < group; at++) {
        highest = larger(highest, load(format, source, first + at));
        lowest = smaller(lowest, load(format, source, first + at));
    }
    float extreme = -lowest > highest ? lowest : highest;
    float best = bits == 8 ? size_of(extreme) / 127.0f : search_scale(format, source, first, group, extreme);
    float scale = store(format, scales, index, best);
    if (scale == 0.0f) scale = store(format, scales, index, 1.0f);

    float low = bits == 8 ? -127.0f : -8.0f, high = bits == 8 ? 127.0f : 7.0f;
    float errors[LANES] = {0}, sizes[LANES] = {0};
    unsigned word = 0, filled = 0;
    packed += index * ((group * bits + 31) / 32);
    for (int start = 0; start < group; start += LANES) {
        for (int lane = 0; lane < LANES; lane++) {
            if (start + lane >= group) break;
            float weight = load(format, source, first + start + lane);
            float rounded = smaller(larger(weight / scale, low), high) + ROUNDER;
            float error = weight - (rounded - ROUNDER) * scale;
            errors[lane] += error * error;
            sizes[lane] += weight * weight;
            word |= ((to_bits(rounded) ^ (1u << (bits - 1))) & ((1u << bits) - 1)) << filled;
            filled += bits;
            if (filled == 32) {
                *packed++ = word;
                word = filled = 0;
            }
        }
    }
    if (filled > 0) *packed = word;
    squares[2 * index] = total(errors);
    squares[2 * index + 1] = total(sizes);
}

#ifdef __CUDACC__
extern "C" __global__ void quantize(int groups, int format, int bits, int group, const void *source, unsigned *packed,
                                    void *scales, float *squares) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < groups) quantize_group(index, format, bits, group, source, packed, scales, squares);
}
#endif
