#include "client/placement_report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "client/cells.hpp"
#include "client/chart.hpp"
#include "client/console.hpp"

namespace powerinfer::client {
namespace {

constexpr std::size_t kPlotColumns = 64;
constexpr std::size_t kLabelColumns = 13;

double ratio(double part, double whole) { return whole > 0 ? std::clamp(part / whole, 0.0, 1.0) : 0; }

void print_trimmed(std::string line) {
  line.erase(line.find_last_not_of(' ') + 1);
  print_line(line);
}

void print_plot_row(std::string_view label, std::string_view edge, std::string_view cells) {
  print_trimmed(fmt::format("{:>{}} {}{}", label, kLabelColumns, edge, cells));
}

void print_amount(std::string_view label, double bytes, double whole, std::string_view remark = "") {
  const double share = ratio(bytes, whole);
  print_trimmed(fmt::format("  {:<15} {:>10} {} {:>4}  {}", label, bytes_cell(bytes), draw_meter(share, 20),
                            percent_cell(share), remark));
}

void print_spending(const Json& model, const Json& placement) {
  const double budget = number_of(placement["budget_bytes"]);
  const auto print_part = [&](std::string_view label, const char* key, std::string_view remark) {
    print_amount(label, number_of(placement[key]), budget, remark);
  };
  print_line("\nHow the budget is spent");
  const char* output = placement["output_on_device"] == Json(true) ? "with the output matrix" : "not the output matrix";
  if (const double experts = number_of(model["experts"]) * number_of(model["layers"]); experts > 0) {
    const double hot = ratio(number_of(placement["hot_neurons"]), number_of(model["neurons"])) * experts;
    print_part("always read", "always_read_bytes", output);
    print_part("hot experts", "neuron_bytes", fmt::format("{:.0f} of {:.0f}", hot, experts));
  } else if (model["sparse"] == Json(true)) {
    print_part("always read", "always_read_bytes", output);
    print_part("hot neurons", "neuron_bytes",
               fmt::format("{} of {}", text_cell(placement["hot_neurons"]), text_cell(model["neurons"])));
  } else {
    print_amount("weights", number_of(placement["always_read_bytes"]) + number_of(placement["neuron_bytes"]), budget,
                 output);
  }
  print_part("keys and values", "kv_bytes", text_cell(placement["reserved_tokens"]) + " tokens");
  print_part("working memory", "working_bytes", "");
  print_amount("unused", std::max(0.0, budget - number_of(placement["device_bytes"])), budget);
}

// Layers side by side. A deep model takes several bands, and a shallow one gets wide columns.
class LayerChart {
 public:
  LayerChart(const Json& model, const Json::Array& layers)
      : layers_(layers),
        neurons_(number_of(model["neurons"]) / static_cast<double>(layers.size())),
        band_layers_(divide_up(layers.size(), divide_up(layers.size(), kPlotColumns))),
        pitch_(std::min<std::size_t>(kPlotColumns / band_layers_, 6)) {}

  void print(bool with_activations) {
    const auto hot = [&](const Json& layer) { return ratio(number_of(layer["hot_neurons"]), neurons_); };
    for (first_ = 0; first_ < layers_.size(); first_ += band_layers_) {
      print_line(first_ == 0 ? "\nThe GPU's share of each layer" : "");
      print_columns("neurons", hot);
      if (with_activations)
        print_columns("activations", [](const Json& layer) { return number_of(layer["hit_share"]); });
      print_strip("attention", [](const Json& layer) { return number_of(layer["attention_share"]); });
      print_strip("keys, values", [](const Json& layer) { return layer["keys_on_device"] == Json(true) ? 1.0 : 0.0; });
      print_numbers();
    }
  }

 private:
  static std::size_t divide_up(std::size_t count, std::size_t by) { return (count + by - 1) / by; }

  std::span<const Json> band() const {
    return layers_.subspan(first_, std::min(band_layers_, layers_.size() - first_));
  }

  template <class Share>
  std::string cells(const Share& share_of, double top, std::size_t row, std::size_t rows) const {
    std::string text;
    for (const Json& layer : band()) {
      text += repeated(column_cell(share_of(layer) / top, row, rows), std::max<std::size_t>(pitch_ - 1, 1));
      if (pitch_ > 1) text += ' ';
    }
    return text;
  }

  template <class Share>
  void print_columns(std::string_view name, const Share& share_of) const {
    constexpr std::size_t kRows = 4;
    double top = 1;
    for (const double lower : {0.5, 0.2, 0.1, 0.05}) {
      if (std::ranges::all_of(layers_, [&](const Json& layer) { return share_of(layer) <= lower; })) top = lower;
    }
    const ChartGlyphs& glyphs = chart_glyphs();
    print_plot_row(percent_cell(top), glyphs.tick, cells(share_of, top, kRows - 1, kRows));
    for (std::size_t row = kRows - 1; row-- > 0;) {
      print_plot_row(row == 0 ? name : "", glyphs.axis, cells(share_of, top, row, kRows));
    }
    print_line("");
  }

  template <class Share>
  void print_strip(std::string_view name, const Share& share_of) const {
    print_plot_row(name, chart_glyphs().axis, cells(share_of, 1, 0, 1));
  }

  void print_numbers() const {
    const std::size_t step = pitch_ >= 3 ? 1 : 8 / pitch_;
    std::string numbers;
    for (std::size_t at = 0; at < band().size(); at += step)
      numbers += fmt::format("{:<{}}", first_ + at, step * pitch_);
    print_plot_row("layer", " ", numbers);
  }

  std::span<const Json> layers_;
  double neurons_;  // in each layer
  std::size_t band_layers_;
  std::size_t pitch_;      // columns from one layer to the next
  std::size_t first_ = 0;  // of the band being printed
};

void print_popularity(const Json& model, const Json& placement) {
  constexpr std::size_t kRows = 8;
  constexpr std::size_t kColumns = 60;
  const ChartGlyphs& glyphs = chart_glyphs();
  const Json::Array& curve = placement["popularity"].as_array();
  const double hot = ratio(number_of(placement["hot_neurons"]), number_of(model["neurons"]));
  const auto hot_columns = static_cast<std::size_t>(std::ceil(hot * kColumns));

  print_line("\nShare of all activations that the hottest neurons have");
  for (std::size_t row = kRows; row-- > 0;) {
    std::string cells;
    for (std::size_t column = 0; column < kColumns; ++column) {
      const double share = number_of(curve[(column + 1) * (curve.size() - 1) / kColumns]);
      const bool is_under_curve = share * kRows >= static_cast<double>(row) + 0.5;
      cells += !is_under_curve ? " " : column < hot_columns ? glyphs.rising[8] : glyphs.shade;
    }
    const bool has_label = row % 2 == 1;
    print_plot_row(has_label ? percent_cell(static_cast<double>(row + 1) / kRows) : "",
                   has_label ? glyphs.tick : glyphs.axis, cells);
  }
  print_plot_row("", glyphs.corner, repeated(glyphs.rule, kColumns));
  print_plot_row("neurons", "", fmt::format("{:<14}{:<15}{:<15}{:<13}100%", "0", "25%", "50%", "75%"));

  const std::string point =
      fmt::format("{} of neurons serve {}", percent_cell(hot), percent_cell(placement["hit_share"]));
  const std::string marked = hot_columns <= kColumns / 2
                                 ? fmt::format("{:{}}{} {}", "", hot_columns, glyphs.pointer, point)
                                 : fmt::format("{:>{}} {}", point, hot_columns - 1, glyphs.pointer);
  print_plot_row("this budget", "", marked);
}

void print_traffic(const Json& placement) {
  const double device = number_of(placement["device_bytes_per_token"]);
  const double host = number_of(placement["host_bytes_per_token"]);
  print_line("\nEstimated weights read for each token");
  print_amount("on the GPU", device, device + host);
  print_amount("on the CPU", host, device + host);
}

}  // namespace

void print_placement(const Json& model) {
  const Json& placement = model["placement"];
  print_line(fmt::format("{} in {} of VRAM", text_cell(model["name"]), bytes_cell(placement["budget_bytes"])));
  print_line("These are estimates for a typical GPU. Nothing was loaded or measured.");
  const std::string whole = bytes_cell(placement["whole_model_bytes"]);
  const bool has_curve = items_of(placement["popularity"]).size() > 1;
  if (number_of(placement["device_bytes"]) == 0) {
    print_line(fmt::format("\nNothing fits, so it would run on the CPU. All of it would take about {}.", whole));
  } else {
    print_spending(model, placement);
    print_line(fmt::format("  The whole model would take about {}.", whole));
    if (const Json::Array& layers = items_of(placement["layers"]); !layers.empty())
      LayerChart(model, layers).print(has_curve);
  }
  if (has_curve) print_popularity(model, placement);
  print_traffic(placement);
}

}  // namespace powerinfer::client
