
shop2
Cart
Get