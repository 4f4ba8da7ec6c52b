// The functions that angles are made of, for host and device code.
#pragma once

#include <array>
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
inline constexpr int kFunctionCount = static_cast<int>(Function::kSign) + 1;

// Each switch over functions names them all, so a new one doesn't compile until every switch has
// it.
constexpr int OperandsOf(Function function) {
  switch (function) {
    case Function::kConstant:
    case Function::kInput:
    case Function::kWeight:
      return 0;
    case Function::kAdd:
    case Function::kSubtract:
    case Function::kMultiply:
    case Function::kDivide:
    case Function::kPower:
      return 2;
    case Function::kNegate:
    case Function::kSin:
    case Function::kCos:
    case Function::kTan:
    case Function::kArcsin:
    case Function::kArccos:
    case Function::kArctan:
    case Function::kExp:
    case Function::kLog:
    case Function::kSqrt:
    case Function::kTanh:
    case Function::kAbs:
    case Function::kSign:
      break;
  }
  return 1;
}

inline constexpr std::array<std::string_view, kFunctionCount> kFunctionNames = {
    "constant", "input",  "weight", "add",  "subtract", "multiply", "divide",
    "power",    "negate", "sin",    "cos",  "tan",      "arcsin",   "arccos",
    "arctan",   "exp",    "log",    "sqrt", "tanh",     "abs",      "sign"};
static_assert(!kFunctionNames.back().empty(), "a function has no name");

constexpr std::string_view NameOf(Function function) {
  return kFunctionNames[static_cast<int>(function)];
}

// Not for a leaf. A function of one operand ignores `b`.
KETSTREAM_INLINE double Apply(Function function, double a, double b) {
  switch (function) {
    case Function::kAdd:
      return a + b;
    case Function::kSubtract:
      return a - b;
    case Function::kMultiply:
      return a * b;
    case Function::kDivide:
      return a / b;
    case Function::kPower:
      return std::pow(a, b);
    case Function::kNegate:
      return -a;
    case Function::kSin:
      return std::sin(a);
    case Function::kCos:
      return std::cos(a);
    case Function::kTan:
      return std::tan(a);
    case Function::kArcsin:
      return std::asin(a);
    case Function::kArccos:
      return std::acos(a);
    case Function::kArctan:
      return std::atan(a);
    case Function::kExp:
      return std::exp(a);
    case Function::kLog:
      return std::log(a);
    case Function::kSqrt:
      return std::sqrt(a);
    case Function::kTanh:
      return std::tanh(a);
    case Function::kAbs:
      return std::fabs(a);
    case Function::kSign:
      return a == 0 ? 0 : std::copysign(1.0, a);
    case Function::kConstant:
    case Function::kInput:
    case Function::kWeight:
      break;
  }
  return NAN;
}

}  // namespace ketstream::kernels::circuit
