// Shopping carts, as an Emmett application folds them.
import { serve } from "./wb.mjs";

const steps = {
  priceInCents: ({ productItem: { price, ...item }, ...rest }) => ({
    ...rest,
    productItem: { ...item, unitPrice: { cents: Math.round(price * 100), currency: "USD" } },
  }),
};

function evolve(cart, { type, data }) {
  switch (type) {
    case "ShoppingCartOpened":
      return { ...cart, client: data.client, status: "open" };
    case "ProductItemAdded": {
      const { productId, quantity, unitPrice } = data.productItem;
      return changed(cart, productId, quantity, unitPrice.cents);
    }
    case "ProductItemRemoved":
      return changed(cart, data.productId, -data.quantity, cart.items[data.productId].unitCents);
    case "ShoppingCartConfirmed":
      return { ...cart, status: "confirmed" };
    case "ShoppingCartCancelled":
      return { ...cart, status: "cancelled" };
  }
}

function changed(cart, productId, by, unitCents) {
  const { [productId]: item, ...items } = cart.items;
  const quantity = (item?.quantity ?? 0) + by;
  if (quantity > 0) items[productId] = { quantity, unitCents };
  return { ...cart, items, totalCents: cart.totalCents + by * unitCents };
}

serve({ steps, projections: { carts: { initial: () => ({ items: {}, totalCents: 0 }), evolve } } });
