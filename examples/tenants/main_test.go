package main

func Example() {
	main()
	// Output:
	// the model sees orders__track, orders__refund
	// user:acme: orders__refund -> order 7 of user:acme is refunded
	// the model sees orders__track
	// user:globex: orders__track -> order 7 of user:globex has shipped
	// user:globex: orders__refund -> not_found
	// the model sees orders__track
	// user:acme: orders__refund -> not_found
}
