#include "kernels/operations/methods/pauli_channels.h"

#include <algorithm>
#include <tuple>

namespace ketstream::kernels::pauli {
namespace {

// For one row: 512 MiB of environments on each side, and edges that take some tenths of a second to
// compile.
constexpr uint64_t kMostNumbers = uint64_t{1} << 26U;
constexpr uint64_t kMostPassages = uint64_t{1} << 20U;

std::array<double, 4> PartsOf(char letter, double coefficient = 1) {
  std::array<double, 4> parts = {};
  if (letter == '0' || letter == '1')
    return {coefficient / 2, 0, 0, letter == '0' ? coefficient / 2 : -coefficient / 2};
  parts.at(letter == 'I' ? 0 : letter - 'X' + 1) = coefficient;
  return parts;
}

// Something that passes through a site: a term or, without one, the identity.
struct Passage {
  // Its environment before the site, and its letter there.
  uint32_t from;
  char letter;
  const WireTerm* term;
  // How many of the term's letters have been passed, with this site's.
  uint32_t passed;

  bool ends() const { return term != nullptr && passed == term->letters.size(); }
};

class ChannelWriter {
 public:
  ChannelWriter(Sites& sites, bool is_gradient)
      : sites_(sites), is_gradient_(is_gradient), starting_(sites.sites.size()) {
    for (const WireTerm& term : sites.terms) {
      if (!is_gradient) {
        out_.terms.resize(std::max<size_t>(out_.terms.size(), term.number + 1));
        out_.terms[term.number] = {term.coefficient};
      }
      if (term.letters.empty()) continue;
      starting_[term.letters.front().first].push_back(&term);
      last_start_ = std::max<int64_t>(last_start_, term.letters.front().first);
    }
  }

  std::optional<Channels> Write() && {
    uint64_t passages = 0;
    for (uint32_t site = 0; site < sites_.sites.size(); ++site) {
      passages += open_.size();
      if (!is_gradient_) AddIdentityFromRight(site);
      AddSite(site);
      if (left_ > kMostNumbers || right_ > kMostNumbers || passages > kMostPassages)
        return std::nullopt;
    }
    sites_.counts.left = left_;
    sites_.counts.right = is_gradient_ ? left_ : right_;
    return std::move(out_);
  }

 private:
  // Returns the offset of a new environment after the site.
  uint32_t NewLeft(uint32_t site) { return std::exchange(left_, left_ + sites_.sizes[site]); }

  void AddEdge(uint32_t from, const Edge& edge, Range& channels) {
    const auto number = static_cast<uint32_t>(out_.edges.size());
    if (channels.end == channels.begin || out_.channels.back().from != from) {
      out_.channels.push_back({from, number});
      ++channels.end;
    }
    out_.edges.push_back(edge);
    out_.channels.back().end_edge = number + 1;
  }

  Range NoChannels() const {
    const auto next = static_cast<uint32_t>(out_.channels.size());
    return {next, next};
  }

  void AddIdentityFromRight(uint32_t site) {
    const uint32_t from = identity_on_right_;
    identity_on_right_ = std::exchange(right_, right_ + sites_.sizes[site]);
    Range& channels = sites_.sites[site].right_channels = NoChannels();
    AddEdge(from, {PartsOf('I'), identity_on_right_, kNone, true}, channels);
  }

  std::vector<Passage> PassagesAt(uint32_t site) {
    std::vector<Passage> all = std::exchange(open_, {});
    for (const WireTerm* term : starting_[site]) all.push_back({unstarted_, 'I', term, 0});
    for (Passage& each : all) {
      const auto [own_site, letter] = each.term->letters[each.passed];
      each.letter = own_site == site ? letter : 'I';
      each.passed += own_site == site ? 1 : 0;
    }
    if (std::cmp_less(site, last_start_)) all.push_back({unstarted_, 'I', nullptr, 0});
    std::ranges::stable_sort(all, {},
                             [](const Passage& each) { return std::pair(each.from, each.letter); });
    return all;
  }

  void AddSite(uint32_t site) {
    Range& channels = sites_.sites[site].left_channels = NoChannels();
    const std::optional<uint32_t> finished_before = std::exchange(finished_, std::nullopt);
    // In a gradient, all terms that have ended share one environment.
    const auto finish = [&](uint32_t from, const std::array<double, 4>& letter,
                            uint32_t observable) {
      const bool is_first = !finished_;
      if (is_first) finished_ = NewLeft(site);
      AddEdge(from, {letter, *finished_, observable, is_first}, channels);
    };
    if (finished_before) finish(*finished_before, PartsOf('I'), kNone);
    // The latest edge that passages with its `from` and its letter can share.
    std::tuple<uint32_t, char> shared = {kNone, 0};
    uint32_t to = 0;
    for (Passage each : PassagesAt(site)) {
      if (is_gradient_ && each.ends()) {
        finish(each.from, PartsOf(each.letter, each.term->coefficient), each.term->observable);
        continue;
      }
      if (std::exchange(shared, {each.from, each.letter}) != std::tuple(each.from, each.letter)) {
        to = NewLeft(site);
        AddEdge(each.from, {PartsOf(each.letter), to, kNone, true}, channels);
      }
      each.from = to;
      if (each.term == nullptr) {
        unstarted_ = to;
      } else if (each.ends()) {
        out_.terms[each.term->number] = {each.term->coefficient, to, identity_on_right_,
                                         sites_.sizes[site]};
      } else {
        open_.push_back(each);
      }
    }
    if (is_gradient_) sites_.sites[site].right_channels = channels;
  }

  Sites& sites_;
  const bool is_gradient_;
  Channels out_;
  // For each site, the terms whose first letter is there.
  std::vector<std::vector<const WireTerm*>> starting_;
  int64_t last_start_ = -1;
  // The numbers that the environments have taken so far. The first is the chain's left end.
  uint64_t left_ = 1;
  uint64_t right_ = 1;
  // The environments at the current cut.
  uint32_t unstarted_ = 0;
  uint32_t identity_on_right_ = 0;
  std::optional<uint32_t> finished_;
  std::vector<Passage> open_;
};

}  // namespace

std::optional<Channels> Channels::For(Sites& sites, bool is_gradient) {
  return ChannelWriter(sites, is_gradient).Write();
}

}  // namespace ketstream::kernels::pauli
