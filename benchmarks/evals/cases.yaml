# Model-labelled cases for shop.py.
- prompt: Where is order 101?
  calls: [{name: track_order, arguments: {order_id: 101}}]
- prompt: When will order 138 arrive?
  calls: [{name: track_order, arguments: {order_id: 138}}]
- prompt: Has order 175 shipped yet?
  calls: [{name: track_order, arguments: {order_id: 175}}]
- prompt: What is the status of order 212?
  calls: [{name: track_order, arguments: {order_id: 212}}]
- prompt: Give me the delivery date of order 249.
  calls: [{name: track_order, arguments: {order_id: 249}}]
- prompt: Order 286 is late. Any news?
  calls: [{name: track_order, arguments: {order_id: 286}}]
- prompt: Look up order 323 for me.
  calls: [{name: track_order, arguments: {order_id: 323}}]
- prompt: Is order 360 on its way?
  calls: [{name: track_order, arguments: {order_id: 360}}]
- prompt: I am still waiting for order 397.
  calls: [{name: track_order, arguments: {order_id: 397}}]
- prompt: Find the location of order 434.
  calls: [{name: track_order, arguments: {order_id: 434}}]
- prompt: Track order 471.
  calls: [{name: track_order, arguments: {order_id: 471}}]
- prompt: Will order 508 be here by Friday?
  calls: [{name: track_order, arguments: {order_id: 508}}]
- prompt: Cancel order 545.
  calls: [{name: cancel_order, arguments: {order_id: 545}}]
- prompt: I no longer want order 582.
  calls: [{name: cancel_order, arguments: {order_id: 582}}]
- prompt: Please stop order 619, I changed my mind.
  calls: [{name: cancel_order, arguments: {order_id: 619}}]
- prompt: Order 656 was a mistake. Call it off.
  calls: [{name: cancel_order, arguments: {order_id: 656}}]
- prompt: Do not send order 693.
  calls: [{name: cancel_order, arguments: {order_id: 693}}]
- prompt: Withdraw my order 730.
  calls: [{name: cancel_order, arguments: {order_id: 730}}]
- prompt: I need to cancel order 767 today.
  calls: [{name: cancel_order, arguments: {order_id: 767}}]
- prompt: Scrap order 804.
  calls: [{name: cancel_order, arguments: {order_id: 804}}]
