from celery import shared_task

from .models import Order, Receipt


@shared_task
def write_receipt(order_id):
    order = Order.objects.select_related("product").get(pk=order_id)
    return Receipt.objects.create(order=order, text=f"{order.quantity} of {order.product.name}").pk
