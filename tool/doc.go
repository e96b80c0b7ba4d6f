// Package tool is the vocabulary that callers, the dispatcher and sources share:
// a [Call], its [Result] or [Error], a [Catalogue], and the [Source] behind them.
//
// JSON stays raw in all of them, so unknown fields, large numbers and key order
// survive every hop. Raw bytes are immutable once they are handed over, and the
// receiver may keep them.
package tool
