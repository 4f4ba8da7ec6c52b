#pragma once

#include "absl/status/status.h"
#include "absl/status/statusor.h"

// Returns `expression`, an absl::Status, unless it is OK.
#define KETSTREAM_TRY(expression)                                                    \
  do {                                                                               \
    if (absl::Status try_status = (expression); !try_status.ok()) return try_status; \
  } while (false)

// Declares `name` as the value of `expression`, an absl::StatusOr, or returns its error.
// NOLINTBEGIN(bugprone-macro-parentheses): a declared name can't have them.
#define KETSTREAM_LET(name, expression)                      \
  auto name##_or = (expression);                             \
  if (!name##_or.ok()) return std::move(name##_or).status(); \
  auto& name = *name##_or
// NOLINTEND(bugprone-macro-parentheses)
