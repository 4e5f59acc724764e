//! What the machine tells a pass's flow to do, in the order that it must be done.

use tokio::sync::OwnedSemaphorePermit;
use tokio::sync::mpsc::UnboundedReceiver;

use super::workers::Processed;
use crate::progress::{BatchId, Delivery, Results, TicketId, Window};

pub enum Order {
    Keep(BatchId, Box<Processed>),
    Deliver(TicketId, Delivery),
    Close(Closing),
    Drop(BatchId),
    Flush,
    /// Lets another batch in, now that all the orders before this one are carried out.
    Admit(OwnedSemaphorePermit),
}

pub struct Closing {
    pub ticket: TicketId,
    /// None for state that spans the run.
    pub window: Option<Window>,
    pub results: Results,
}

pub struct Orders {
    receiver: UnboundedReceiver<Order>,
    /// It was received to see whether another window closes, and is something else.
    next: Option<Order>,
}

impl Orders {
    pub fn new(receiver: UnboundedReceiver<Order>) -> Self {
        Self { receiver, next: None }
    }

    pub async fn next(&mut self) -> Option<Order> {
        match self.next.take() {
            Some(order) => Some(order),
            None => self.receiver.recv().await,
        }
    }

    /// `first`, and the closings that wait right behind it, up to `most` in all.
    pub fn closings_from(&mut self, first: Closing, most: usize) -> Vec<Closing> {
        let mut closings = vec![first];
        while self.next.is_none() && closings.len() < most {
            match self.receiver.try_recv() {
                Ok(Order::Close(closing)) => closings.push(closing),
                Ok(other) => self.next = Some(other),
                Err(_) => break,
            }
        }
        closings
    }
}
