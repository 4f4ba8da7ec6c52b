// Makes the caller's arrays in host regions behave as ordinary memory does across a fork.
//
// A region is a shared mapping, so parent and child would see each other's changes. Before a fork,
// each such array is mapped again as copy-on-write, and its slot is abandoned: the pages that
// neither process has written to are still the region's, so nothing may write to that slot again.
#pragma once

#include "client/cpp/src/storage.h"

namespace ketstream::client {

// For an array of at least a page that the caller gets. It does nothing unless the array is in a
// host region.
void HandOut(const Array& array);

// For the storage of such an array, as it is destroyed.
void TakeBack(Storage& storage);

}  // namespace ketstream::client
