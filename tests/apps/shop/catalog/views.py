import httpx
import prometheus_client
import sentry_sdk
from django.apps import apps
from django.conf import settings
from django.contrib import messages
from django.db.models import Avg, Count
from django.forms import modelform_factory
from django.http import JsonResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST
from django.views.generic import DetailView, ListView
from shop.telemetry import meter, tracer

from .models import Order, Product
from .tasks import write_receipt

COUPONS = {"WELCOME": 10}
DISTANCES = range(100, 2000, 200)
ORDERS = prometheus_client.Counter("shop_orders", "Orders placed")
ITEMS_SOLD = meter.create_counter("shop.items_sold")

OrderForm = modelform_factory(Order, fields=["email", "quantity", "coupon"])
payments = httpx.Client(base_url=settings.PAYMENTS_URL, timeout=30)


class ProductList(ListView):
    paginate_by = 20

    def get_queryset(self):
        found = Product.objects.filter(name__icontains=self.request.GET.get("q", ""))
        rated = found.annotate(stars=Avg("reviews__stars"), review_count=Count("reviews"))
        return rated.select_related("category").order_by("name", "pk")


class ProductDetail(DetailView):
    queryset = Product.objects.select_related("category").prefetch_related("reviews")

    def get_context_data(self, **context):
        similar = self.object.category.product_set.exclude(pk=self.object.pk).order_by("price")
        return super().get_context_data(form=OrderForm(), similar=similar[:5], **context)


class OrderDetail(DetailView):
    model = Order


def product_feed(request):
    products = Product.objects.order_by("-pk").values("id", "name", "price", "category__name")
    return JsonResponse({"products": list(products[:50])})


def delivery(request, pk):
    product = get_object_or_404(Product, pk=pk)
    with tracer.start_as_current_span("predict"):
        model = apps.get_app_config("catalog").delivery_model
        days = model.predict([[product.kilograms, distance] for distance in DISTANCES])
    estimates = zip(DISTANCES, days, strict=True)
    return render(request, "catalog/delivery.html", {"product": product, "estimates": estimates})


@require_POST
def place_order(request, pk):
    product = get_object_or_404(Product, pk=pk)
    form = OrderForm(request.POST, instance=Order(product=product))
    if not form.is_valid():
        context = {"product": product, "form": form}
        return render(request, "catalog/product_detail.html", context, status=422)

    order = form.instance
    amount = product.price * order.quantity * (100 - _discount(order.coupon)) / 100
    with tracer.start_as_current_span("charge"):
        charge = payments.post(f"/charges/{order.email}", json={"amount": str(amount)})
    order.payment = charge.raise_for_status().json()["path"]
    order.save()
    write_receipt.delay(order.pk)
    ORDERS.inc()
    ITEMS_SOLD.add(order.quantity)
    messages.success(request, "Thank you.")
    return redirect(order)


def _discount(coupon):
    try:
        return COUPONS[coupon] if coupon else 0
    except KeyError:
        sentry_sdk.capture_exception()
        return 0
