// The table of the functions that angles are made of, for host and device code. The parser, the
// checks, the printers, both backends and the gradient all read it, so a new function is one
// enumerator and one row.
#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>

#include "kernels/math/complex.h"

namespace ketstream::kernels::circuit {

enum class Function : uint8_t {
  kConstant,
  kInput,
  kWeight,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kPower,
  kNegate,
  kSin,
  kCos,
  kTan,
  kArcsin,
  kArccos,
  kArctan,
  kExp,
  kLog,
  kSqrt,
  kTanh,
  kAbs,
  kSign,
};

struct FunctionRow {
  // The function's name in the protocol. Null for a number that is no function.
  const char* name = nullptr;
  int operands = 0;
  // The operator that stands between two operands.
  const char* infix = "";
  // f(a, b), and its derivatives by a and by b.
  double value = 0;
  double by_a = 0;
  double by_b = 0;
  // Whether a derivative of zero is only a convention, at a corner or a jump. Nothing passes back
  // through such a point, not even an infinite gradient, which would make a NaN.
  bool has_corner = false;
};

// One row of the table, at the operands `a` and `b`. The derivatives may use `f`, the value that
// was worked out there earlier. Every caller is inlined, and computes only the field that it reads.
KETSTREAM_ALWAYS_INLINE FunctionRow TableRow(Function function, double a = 1, double b = 1,
                                             double f = 1) {
  switch (function) {
      // clang-format off
    case Function::kConstant: return {"constant"};
    case Function::kInput:    return {"input"};
    case Function::kWeight:   return {"weight"};
    case Function::kAdd:      return {"add",      2, "+",  a + b, 1, 1};
    case Function::kSubtract: return {"subtract", 2, "-",  a - b, 1, -1};
    case Function::kMultiply: return {"multiply", 2, "*",  a * b, b, a};
    case Function::kDivide:   return {"divide",   2, "/",  a / b, 1 / b, -f / b};
    case Function::kPower:    return {"power",    2, "**", std::pow(a, b),
                                      b == 0 ? 0 : b * std::pow(a, b - 1),
                                      a == 0 ? 0 : f * std::log(a)};
    case Function::kNegate:   return {"negate", 1, "", -a,           -1};
    case Function::kSin:      return {"sin",    1, "", std::sin(a),  std::cos(a)};
    case Function::kCos:      return {"cos",    1, "", std::cos(a),  -std::sin(a)};
    case Function::kTan:      return {"tan",    1, "", std::tan(a),  1 + f * f};
    case Function::kArcsin:   return {"arcsin", 1, "", std::asin(a), 1 / std::sqrt((1 - a) * (1 + a))};
    case Function::kArccos:   return {"arccos", 1, "", std::acos(a), -1 / std::sqrt((1 - a) * (1 + a))};
    case Function::kArctan:   return {"arctan", 1, "", std::atan(a), 1 / (1 + a * a)};
    case Function::kExp:      return {"exp",    1, "", std::exp(a),  f};
    case Function::kLog:      return {"log",    1, "", std::log(a),  1 / a};
    case Function::kSqrt:     return {"sqrt",   1, "", std::sqrt(a), 0.5 / f};
    case Function::kTanh:     return {"tanh",   1, "", std::tanh(a), (1 - f) * (1 + f)};
    case Function::kAbs:      return {"abs",    1, "", std::fabs(a),
                                      a == 0 ? 0 : std::copysign(1.0, a), 0, true};
    case Function::kSign:     return {"sign",   1, "", a == 0 ? 0 : std::copysign(1.0, a), 0, 0, true};
      // clang-format on
  }
  return {};
}

inline std::string_view NameOf(Function function) { return TableRow(function).name; }
inline int OperandsOf(Function function) { return TableRow(function).operands; }

// A function of one operand ignores `b`.
KETSTREAM_INLINE double Apply(Function function, double a, double b) {
  return TableRow(function, a, b).value;
}

}  // namespace ketstream::kernels::circuit
